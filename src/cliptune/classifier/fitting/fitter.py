"""Fits a head to a gallery's pictures, tries trained methods if asked, and keeps the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from cliptune.backbone.names import from_anywhere
from cliptune.data.names import likely_slips
from cliptune.data.pictures import Item, name_of
from cliptune.errors import CliptuneError, some_of
from cliptune.features import encoders
from cliptune.heads import Fit, Head, TrainingSet, find_groups
from cliptune.heads.candidates import FeatureSet
from cliptune.heads.choice import OutsideLearner, Problem
from cliptune.heads.decision import estimate_prior
from cliptune.heads.fitting import solve, solve_as_before, written_heads
from cliptune.prompts import Checkpoint, expand_templates, unit
from cliptune.prompts.checkpoints import first_token, training_signatures

from ..gallery import Gallery
from ..model.base import Model
from ..model.config import AUTO, BACKBONE, SECOND, EncoderRecord, ModelConfig, for_any_method
from ..model.examples import Example, KeptExamples
from ..model.goals import POOL
from ..model.head_model import HeadModel
from ..model.loading import model_of
from ..model.runtime import Runtime
from .estimate import held_out_of, summarize

MAX_LOGITS = 200_000_000  # Pictures times classes. Several such tables are held at once.
CHOOSES_THE_DATA = ("DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES", "DATASET.NAMES")


@dataclass(frozen=True)
class FitResult:
    model: Model
    fit: Fit
    examples: KeptExamples  # All of them, with their items.
    training: TrainingSet

    def doubts(self) -> list[tuple[Item[int], Tensor]]:
        """The pictures that got another answer than their label when they were held out, with
        those logits [C]. No prior or threshold has a part. The least likely label comes first.
        """
        if not (choice := self.fit.choice):
            return []
        task, rows = self.model.config.task, self.examples.labelled
        logits, targets = choice.logits, self.training.targets[choice.held_out]
        # No head could have learned a class without its only picture.
        is_alone = targets[:, self.training.targets.sum(0) == 1].any(1)
        wrong = ((task.answers(logits) != targets).any(1) & ~is_alone).nonzero()[:, 0]
        misses = (task.probabilities(logits) - targets.float()).abs().amax(1)
        order = wrong[misses[wrong].argsort(descending=True)].tolist()
        return [(item, logits[at]) for at in order if (item := rows[choice.held_out[at]].item)]


class Fitter:
    """The `pool` has no labels. Pictures that the gallery lacks are left out."""

    def __init__(
        self,
        config: ModelConfig,
        gallery: Gallery,
        labelled: Sequence[Item[int]],
        pool: Sequence[Item[int]] = (),
        earlier: KeptExamples | None = None,
    ) -> None:
        self._config, self._gallery, self._notes = config, gallery, list(gallery.model.notes)
        given = [(item, at < len(labelled)) for at, item in enumerate([*labelled, *pool])]
        read = [own for own in given if gallery.index_of(own[0].picture) is not None]
        if unread := len(given) - len(read):
            self._notes.append(f"Left out, as they could not be read: {unread:,} pictures.")
        features = gallery.features_of(item.picture for item, _ in read)
        examples = KeptExamples([Example.of(*own) for own in read], features, gallery.widths)
        self._examples = (examples.after(earlier) if earlier else examples).each_once()
        if labelled and not self._examples.labelled:
            raise CliptuneError("None of the labelled pictures could be read.")
        self._training = self._grouped(self._examples.training_set(len(config.classes.labels)))

    def fit(self, runtime: Runtime, methods: Sequence[str] = (), epochs: int = 50) -> FitResult:
        own, training, examples = self._config, self._training, self._examples
        fit, config = self._with_trained(methods, epochs) if methods else (self.solve(), None)
        config = config or self._with_head(fit)
        held_out = held_out_of(fit, training)
        summary = summarize(own, fit, examples, training, held_out, methods)
        if slips := likely_slips(own.classes.labels, training.targets.sum(0).tolist()):
            self._notes.append(
                f"These may be misspelt: {some_of(slips)}. If so, correct and fit again."
            )
        summary = replace(summary, notes=[*summary.notes, *self._notes])
        config = replace(config, confidence=fit.confidence, held_out=held_out, summary=summary)
        shares = examples.shares(training.classes)
        if own.goals.prior == POOL:
            own.goals.check_pictures(len(training.features), len(training.unlabelled))
            shares = estimate_prior(fit.head(training.unlabelled))
        return FitResult(
            model_of(config.deciding(own.goals, shares), runtime), fit, examples, training
        )

    def refit(self, earlier: Fit | None) -> Head:
        choice = earlier.choice if earlier else None
        # The ensemble takes seconds to encode, which an earlier fit with labels has spent already.
        return solve_as_before(self._problem(*self._names(choice is not None)), choice)

    def solve(self, outside: Mapping[str, OutsideLearner] | None = None) -> Fit:
        own = self._config
        names = self._names(with_ensemble=bool(self._examples.labelled))
        return solve(replace(self._problem(*names), outside=outside or {}), *names, own.seed)

    def _names(self, with_ensemble: bool) -> tuple[Tensor, Tensor]:
        """Their features [C, D], from the templates and from the ensemble."""
        gallery, names = self._gallery, tuple(self._config.classes.names)
        templates, more = (
            gallery.model.templates,
            expand_templates(self._config.task.more_templates * with_ensemble),
        )
        return gallery.text_features(templates, names), gallery.text_features(
            (*templates, *more), names
        )

    def _problem(self, text: Tensor, ensemble: Tensor) -> Problem:
        task, model, names = self._config.task, self._gallery.model, list(self._examples.widths)
        neutral: Tensor | float = 0.0
        if task.neutral_names:
            neutral = unit(self._gallery.text_features(model.templates, task.neutral_names).mean(0))
        weights = (model.image_model.logit_scale * (one - neutral) for one in (text, ensemble))
        free = len(names) - (encoders.SECOND in names)
        further = [FeatureSet("middle blocks", free)] * (free > 1)
        further += [FeatureSet("two encoders", len(names), True)] * (free < len(names))
        zero_shot, is_linear = written_heads(self._training, *weights), not model.settings["KERNEL"]
        return Problem(task, self._training, zero_shot, further, is_linear=is_linear)

    def _with_head(self, fit: Fit) -> ModelConfig:
        """Its checkpoint is in the form that the trainer Auto reads too."""
        own, model, examples = self._config, self._gallery.model, self._examples
        head = fit.head + Head.linear(torch.zeros_like(fit.confidence.name_features))
        pictures = [row.item.picture for row in examples.labelled or examples.rows if row.item]
        files = [Path(one).expanduser() for one in pictures if isinstance(one, str | Path)]
        metadata = {
            "trainer": AUTO,
            "backbone": from_anywhere(model.clip.pinned_name),
            "first_token": first_token(model.clip),
            "official_data": False,
            "classnames": own.classes.first_names,
            "labels": own.classes.labels,
            "names": own.classes.names,
            "shots": -1,
            "trained_on": training_signatures(files),
        }
        widths = examples.widths
        starts = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
        blocks = [one for one in model.clip.middle_blocks if encoders.block_name(one) in widths]
        records = [EncoderRecord.of(BACKBONE, model.clip, blocks=blocks)]
        if (
            isinstance(last := model.encoders[-1], encoders.SecondEncoder)
            and last.names[0] in widths
        ):
            is_read = starts[encoders.SECOND] < head.width
            with_registers = bool((kept := model.config.encoder(SECOND)) and kept.with_registers)
            records.append(
                EncoderRecord.of(SECOND, last.model, is_read=is_read, with_registers=with_registers)
            )
        options = for_any_method(own.options) | HeadModel(own, model.runtime).kept_options
        learned = Checkpoint(Path(), head.state(), 1, None, None, metadata)
        return replace(
            own, options=options, learned=learned, encoders=records, examples=examples.to_keep()
        )

    def _with_trained(self, methods: Sequence[str], epochs: int) -> tuple[Fit, ModelConfig | None]:
        """None if a head wins. If the winner's last training fails, the next one wins."""
        from .trained_candidates import TrainedCandidates  # It needs the engine.

        items = [row.item for row in self._examples.labelled if row.item]
        model = self._gallery.model
        trained = TrainedCandidates(self._config, model, items, self._training.narrowed(), epochs)
        while True:
            fit, found = self.solve(trained.learners(methods)), None
            if fit.name not in methods or (found := trained.winner(fit)):
                break
        self._notes += trained.failures.values()
        if not found:
            return fit, None
        labels_alone = replace(
            self._examples, features=self._examples.features[:, :0].clone(), widths={}
        )
        return found[0], replace(
            found[1], goals=self._config.goals, examples=labels_alone.to_keep()
        )

    def _grouped(self, plain: TrainingSet) -> TrainingSet:
        rows, gallery = self._examples.labelled, self._gallery
        indices = {
            at: gallery.index_of(row.item.picture) for at, row in enumerate(rows) if row.item
        }
        small = {at: gallery.thumbnail(index) for at, index in indices.items()}
        thumbnails = {at: own for at, own in small.items() if own is not None}
        given = [row.group for row in rows]

        def confirm(*pair: int) -> bool:
            return indices.keys() >= {*pair} and gallery.are_copies(*map(indices.get, pair))

        device = gallery.model.image_model.device
        training, conflicts = find_groups(plain, given, device, thumbnails, confirm)
        if any(given) and (training.sizes > 1).sum() < 2:
            # All look alike, as a fixed camera's do. Only the user's groups tell them apart.
            first: dict[str, int] = {}
            named = torch.tensor(
                [first.setdefault(one or str(at), at) for at, one in enumerate(given)]
            )
            training, conflicts = plain.grouped(named, named), conflicts[:0]
        if len(sizes := (counts := training.blocks.bincount())[counts > 1]):
            self._notes.append(
                f"Groups of copies or of related pictures: {len(sizes):,}, "
                f"with {int(sizes.sum()):,} pictures."
            )
        pairs = [[rows[at] for at in pair] for pair in conflicts.tolist()]
        if named_pairs := [" and ".join(map(self._name, own)) for own in pairs]:
            self._notes.append(
                f"These look like copies, but their labels differ: {some_of(named_pairs)}."
            )
        return training

    def _name(self, row: Example) -> str:
        if row.item:
            # The note is stored with the classifier, so it has no more of the path than this.
            return "/".join(Path(name_of(row.item.picture)).parts[-2:])
        labels = some_of([self._config.classes.labels[one] for one in row.labels or ()])
        return f"the picture of {labels or 'no class'} whose SHA-256 begins {row.identity[:16]}"


def check_request(
    config: ModelConfig, labelled: int, unlabelled: int, methods: Sequence[str]
) -> None:
    classes, pictures = len(config.classes.labels), labelled + unlabelled
    if pictures * classes > MAX_LOGITS:
        raise CliptuneError(
            f"{pictures:,} pictures of {classes:,} classes are too many to fit at once. Give "
            f"at most {MAX_LOGITS // classes:,} pictures, as with --shots."
        )
    config.goals.check(config.task, config.classes.labels)
    config.goals.check_pictures(labelled, unlabelled)
    if methods and not labelled:
        raise CliptuneError(f"{methods[0]} needs labelled pictures. Leave it out.")
    if methods:
        from .trained_candidates import check_methods  # It needs the engine.

        config.task.check_can("a trainer", method=methods[0])
        check_methods(methods)
    if keys := [key for key in config.options if key.upper() in CHOOSES_THE_DATA]:
        raise CliptuneError(f"{keys[0]} cannot be set here. Use --shots, --classes or --names.")
