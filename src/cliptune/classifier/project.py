"""Pictures with their features, and all that is done with them: fit, suggest and search.

The commands, the labelling page and the Python classes are callers of this.
"""

import copy
import logging
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cliptune.backbone.image_only import NO_ENCODER
from cliptune.data import UnreadableImage
from cliptune.data.folders.listing import is_named_as_image
from cliptune.data.folders.locating import is_file, locate
from cliptune.data.labels.cells import ODD, RANDOM, TYPICAL, UNSURE
from cliptune.data.pictures import Item, Picture, identity_of, some_items
from cliptune.errors import CliptuneError
from cliptune.heads import Fit, suggestions
from cliptune.heads.pool import MAX_POOL

from .fitting.anomaly_fitter import AnomalyFitter
from .fitting.fitter import FitResult, Fitter, check_request
from .gallery import Gallery
from .model.anomaly_model import AnomalyModel
from .model.base import Model
from .model.config import AUTO, SECOND, for_any_method
from .model.examples import MAX_UNLABELLED_KEPT, KeptExamples
from .model.goals import POOL
from .model.head_model import HeadModel
from .prediction import Prediction, predictions_of

logger = logging.getLogger(__name__)

MAX_SUGGESTIONS = 5000

Items = Sequence[Item[int]]
Guess = Callable[[Tensor], Tensor]  # From a gallery's features [N, D] to logits [N, C].


class Suggestion(NamedTuple):
    """A picture that is worth labelling. Give it to `fit` whole, in place of the picture, so that
    the estimate counts only those whose `reason` is "random".
    """

    picture: Any
    reason: str
    guess: Prediction | None  # None if the classes are not known.


class Project:
    """`model` gives the classes, the backbone and the options. It may have learned nothing.

    Only the pictures that `gallery` has encoded so far take part. A project that is `cheap` makes
    one pass over a picture; the others give all the features that a fit would try.
    """

    def __init__(self, model: Model, pictures: Sequence[Picture], cheap: bool = False) -> None:
        if not model.config.learned:
            model = model.covering(pictures)
        own, is_head = model.config, isinstance(model, HeadModel)
        options = own.options if is_head else for_any_method(own.options)
        self.model = model
        self.config = own.unfitted(method=AUTO, options=options, seed=own.checked_seed)
        encoding = replace(self.config, encoders=own.encoders if is_head else ())
        if cheap:
            options = options | {"ENCODER": NO_ENCODER}
            encoding = replace(encoding, encoders=encoding.encoders[:1], options=options)
        runtime = replace(model.runtime, uses_cache=True)
        encoder = AnomalyModel(own, runtime) if own.normal else HeadModel(encoding, runtime)
        self.gallery = Gallery(encoder, pictures)

    @classmethod
    def encoded(cls, model: Model, pictures: Sequence[Picture], cheap: bool = False) -> Self:
        (project := cls(model, pictures, cheap)).gallery.fill()
        return project

    def with_config(self, **changes: Any) -> Self:
        """The same pictures, for other classes or another task."""
        twin = copy.copy(self)
        twin.config = replace(self.config, **changes)
        return twin

    def fit(
        self,
        labelled: Items,
        pool: Items = (),
        methods: Sequence[str] = (),
        epochs: int = 50,
        earlier: KeptExamples | None = None,
    ) -> FitResult:
        """`earlier` are the examples that a classifier has kept."""
        if self.config.normal:  # The page fits again and again, and so cannot score every label.
            return AnomalyFitter(self.config, self.gallery, labelled, pool).fit(scores_all=False)
        fitter = Fitter(self.config, self.gallery, labelled, pool, earlier)
        return fitter.fit(self.model.runtime, methods, epochs)

    def refit(self, labelled: Items, pool: Items = (), earlier: Fit | None = None) -> Guess:
        """An earlier fit's method on these labels, which takes no cross-validation."""
        if self.config.normal:
            return AnomalyFitter(self.config, self.gallery, labelled, pool).refit()
        return Fitter(self.config, self.gallery, labelled, pool).refit(earlier)

    def next_round(
        self, taken: Tensor, count: int, logits: Tensor | None, is_pictured: Tensor | bool = False
    ) -> dict[int, str]:
        """The reasons for up to `count` of the first N pictures, by their indices. None of them is
        `taken`, bool [N], or a copy of such a one. `logits` [N, C] are from labels, if any.
        `is_pictured`, bool [C], are the classes that have labelled pictures elsewhere.
        """
        gallery, task = self.gallery, self.config.task
        if self.config.normal:
            return self._oddest(taken, count, logits)
        features, widths = gallery.features[: len(taken)], list(gallery.widths.values())
        sureness, seed = None if logits is None else task.sureness(logits), self.config.seed
        is_sought = torch.ones(len(self.config.classes.labels), dtype=torch.bool)
        if logits is not None:
            is_sought = ~(task.answers(logits[taken]).any(0) | is_pictured)
        needs_names = len(is_sought) > 1 and is_sought.any()
        by_names = self.refit([])(features)[:, is_sought] if needs_names else None
        found = suggestions.suggest(features, widths, taken, count, seed, sureness, by_names)
        reasons = dict.fromkeys(found.picked, TYPICAL if logits is None else UNSURE)
        reasons |= dict.fromkeys(found.random, RANDOM)
        # In the pictures' order, so that someone who stops halfway has labelled some of each kind.
        return dict(sorted(reasons.items())) if found.random else reasons

    def _oddest(self, taken: Tensor, count: int, logits: Tensor | None) -> dict[int, str]:
        """The oddest first. The random ones, which set the threshold, are spread among them."""
        scores = (self._logits() if logits is None else logits).diff()[:, 0]
        embeddings, seed = self.gallery.embeddings[: len(taken)], self.config.seed
        odd, random = suggestions.oddest(embeddings, taken, count, seed, scores[: len(taken)])
        places = {at: (rank + 1) / len(own) for own in (odd, random) for rank, at in enumerate(own)}
        in_order = sorted(places, key=places.__getitem__)
        return dict.fromkeys(in_order, ODD) | dict.fromkeys(random, RANDOM)

    def suggest(self, count: int, listed: Collection[Picture] = ()) -> list[Suggestion]:
        """None of them is `listed` already, or labelled in the model."""
        own, pictures = self.model.config, self.gallery.pictures
        known = set(map(identity_of, listed))
        known |= {row.identity for row in (own.examples.labelled if own.examples else ())}
        taken = torch.tensor(
            [identity_of(picture) in known for picture in pictures], dtype=torch.bool
        )
        logits = self._logits() if own.classes.labels else None
        is_pictured = own.examples.targets(len(own.classes.labels)).any(0) if own.examples else True
        reasons = self.next_round(taken, count, logits if own.learned else None, is_pictured)
        guesses: Sequence[Prediction | None] = [None] * len(reasons)
        if logits is not None:
            guesses = predictions_of(own.task, logits[list(reasons)], own.classes.labels)
        return list(map(Suggestion, (pictures[at] for at in reasons), reasons.values(), guesses))

    def likeness(self, query: str | int) -> Tensor:
        """Each picture's cosine [N] with some words, or with the picture of that index."""
        embeddings = self.gallery.embeddings
        if isinstance(query, int):
            return embeddings @ embeddings[query]
        return embeddings @ self.gallery.text_features(("{}",), (query,))[0]

    def _logits(self) -> Tensor:
        """[N, C], that decide."""
        model, features = self.model, self.gallery.features
        if self.config.normal and not model.config.learned:
            return self.refit([], [Item(one) for one in self.gallery.pictures])(features)
        if not model.config.learned:
            return model.outputs(self.refit([])(features), self.gallery.embeddings)["logits"]
        if isinstance(model, HeadModel):
            return model.outputs(model.head(features), None)["logits"]
        logits = []
        for batch in model.score(self.gallery.pictures):
            if isinstance(batch, UnreadableImage):
                raise batch
            logits.append(batch.logits)
        return model.outputs(torch.cat(logits), None)["logits"]


def fit(
    model: Model,
    labelled: Items,
    pool: Items = (),
    methods: Sequence[str] = (),
    epochs: int = 50,
    earlier: KeptExamples | None = None,
) -> FitResult:
    """It refuses before it encodes. Only labels can show whether a second encoder is worth it."""
    kept, kept_labels = (len(earlier.rows), len(earlier.labelled)) if earlier else (0, 0)
    labels = len(labelled) + kept_labels
    check_request(model.config, labels, len(pool) + kept - kept_labels, methods)
    if model.config.normal:
        project = Project(model.covering([item.picture for item in labelled]), [])
        return AnomalyFitter(project.config, project.gallery, labelled, pool).fit()
    first = some_items(pool, MAX_UNLABELLED_KEPT) if labels else pool  # Else each gets an answer.
    project = Project.encoded(model, [one.picture for one in (*labelled, *first)], cheap=not labels)
    if len(first) == len(pool):
        return project.fit(labelled, pool, methods, epochs, earlier)

    # The rest of a large pool is encoded only if this much of it is used, and as far as it is read.
    trial = project.fit(labelled, first, earlier=earlier)
    own, choice = trial.model.config, trial.fit.choice
    if not (choice and choice.chosen.teacher) and own.goals.prior != POOL:
        return project.fit(labelled, first, methods, epochs, earlier) if methods else trial
    if len(used := some_items(pool, MAX_POOL)) < len(pool):
        logger.info(f"It learns from a random {MAX_POOL:,} of the {len(pool):,} in the pool.")
    rest = [item.picture for item in used if project.gallery.index_of(item.picture) is None]
    reads_second = bool((second := own.encoder(SECOND)) and second.is_read)
    more = Project(project.model, rest, cheap=not reads_second).gallery
    with suppress(UnreadableImage):  # If none can be read, each has been named.
        more.fill()
    project.gallery.take_in(more)
    result = project.fit(labelled, used, methods, epochs, earlier)
    if result.model.config.method != AUTO:
        return result
    return replace(result, model=result.model.with_config(examples=own.examples))  # None lacks any.


def suggest(
    model: Model, pictures: Sequence[Picture], count: int, listed: Collection[Picture] = ()
) -> list[Suggestion]:
    """The first ones are typical of a sample, so no more is encoded. Later ones may be any."""
    if not model.config.learned:
        sample = some_items(
            [Item(one) for one in pictures], suggestions.MAX_CLUSTERED + len(listed)
        )
        pictures = [item.picture for item in sample]
    return Project.encoded(model, [*pictures, *listed]).suggest(count, listed)


def search(
    model: Model, pictures: Sequence[Picture], query: Picture, count: int
) -> list[tuple[Any, float]]:
    """The nearest to words or to a picture, with the cosines of their embeddings."""
    if isinstance(query, str):
        project = Project.encoded(model, pictures, cheap=True)
        cosines = project.likeness(query)
    else:
        pictures = [one for one in pictures if not _is_same(one, query)] or pictures
        project = Project(model, pictures, cheap=True)
        wanted = project.gallery.model.embed([query])[0]  # A bad one is refused before the work.
        project.gallery.fill()
        cosines = project.gallery.embeddings @ wanted
    nearest = cosines.argsort(descending=True, stable=True)[:count].tolist()
    return [(project.gallery.pictures[at], float(cosines[at])) for at in nearest]


def words_or_file(text: str) -> str | Path:
    if not (words := text.strip()):
        raise CliptuneError('Give words to search for, such as "a crushed can", or a picture.')
    if is_file(file := locate(words, Path())):
        return file
    if is_named_as_image(words):
        raise CliptuneError(f"There is no picture {words}. Check its path.")
    return words


def _is_same(one: Any, other: Any) -> bool:
    are_files = all(isinstance(own, str | os.PathLike) for own in (one, other))
    return Path(one).resolve() == Path(other).resolve() if are_files else one is other
