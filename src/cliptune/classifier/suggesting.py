"""From a folder's pictures to those that are worth labelling next, or that are like a query."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cliptune.backbone.image_only import NO_ENCODER
from cliptune.data import UnreadableImage
from cliptune.data.labels.cells import RANDOM, TYPICAL, UNSURE
from cliptune.data.pictures import identity_of
from cliptune.features.encoders import EMBEDDING
from cliptune.heads import nearest
from cliptune.heads.suggestions import margins_of, suggest
from cliptune.prompts import template_features

from .best_model import zero_shot_model
from .config import AUTO, for_any_method
from .head_model import Features, HeadModel
from .model import Model
from .prediction import Prediction


class Suggestion(NamedTuple):
    picture: Path
    reason: str
    guess: Prediction | None  # None if the classes are not known.


def suggest_pictures(
    model: Model, pictures: Sequence[Path], listed: Collection[Path], count: int
) -> list[Suggestion]:
    """None of them is `listed` already, or labelled in the classifier, or a copy of such a one.

    The model may have learned nothing, and even lack classes.
    """
    model.check()
    config, seed, encoder = model.config, model.config.checked_seed, _for_encoding(model)
    pictures = list(dict.fromkeys([*pictures, *listed]))
    read = encoder.features_of(pictures)
    pictures = [pictures[at] for at in read.positions]
    examples = getattr(model, "examples", None)
    known = {
        *map(identity_of, listed),
        *(row.identity for row in (examples.labelled if examples else ())),
    }
    taken = torch.tensor([identity_of(picture) in known for picture in pictures])

    logits = margins = None
    if config.learned:
        logits = _logits(model, pictures, read)
        margins = margins_of(logits, config.multi_label)
    elif config.classes.labels:
        logits = _logits(zero_shot_model(encoder), pictures, read)
    found = suggest(read.joined, list(read.widths.values()), taken, count, seed, margins)
    reasons = dict.fromkeys(found.picked, TYPICAL if margins is None else UNSURE)
    reasons |= dict.fromkeys(found.random, RANDOM)

    def guess(at: int) -> Prediction | None:
        labels, multi_label = config.classes.labels, config.multi_label
        return None if logits is None else Prediction.from_logits(logits[at], labels, multi_label)

    # In the folder's order, so that someone who stops halfway has labelled some of each kind.
    order = sorted(reasons) if found.random else reasons
    return [Suggestion(pictures[at], reasons[at], guess(at)) for at in order]


def search_pictures(
    model: Model, pictures: Sequence[Path], query: str | Path, count: int
) -> list[tuple[Path, float]]:
    """The nearest to words or to a picture, with the cosines of their embeddings."""
    encoder = _for_encoding(model).with_options(ENCODER=NO_ENCODER)
    if isinstance(query, Path):
        wanted = encoder.embed([query])
        pictures = [one for one in pictures if one.resolve() != query.resolve()] or pictures
    else:
        wanted = template_features(encoder.clip, ["{}"], [query]).cpu()
    read = encoder.features_of(pictures)
    [cosines], [found] = nearest(wanted, read.joined[:, : read.widths[EMBEDDING]], count)
    return [
        (pictures[read.positions[at]], float(one)) for at, one in zip(found, cosines, strict=True)
    ]


def _for_encoding(model: Model) -> HeadModel:
    """It gives all the features that `fit` would try, and keeps them for that."""
    own = model.config
    options = own.options if own.method == AUTO else for_any_method(own.options)
    config = replace(own, method=AUTO, options={"CACHE.ENABLED": True, **options}, learned=None)
    return HeadModel(config, model.backbone, model.device)


def _logits(model: Model, pictures: Sequence[Path], read: Features) -> Tensor:
    """Calibrated, [N, C]."""
    if isinstance(model, HeadModel):
        return model.outputs(model.head(read.joined), None)["logits"]
    logits = []
    for batch in model.score(pictures):
        if isinstance(batch, UnreadableImage):
            raise batch
        logits.append(batch.logits)
    return model.outputs(torch.cat(logits), None)["logits"]
