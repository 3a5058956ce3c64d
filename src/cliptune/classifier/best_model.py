"""Fits a head to pictures, tries trained methods against it if asked, and keeps the best."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from cliptune.backbone.image_only import NO_ENCODER
from cliptune.data.collection import Collection
from cliptune.data.names import likely_slips
from cliptune.data.thumbnails import thumbnail_if_small
from cliptune.errors import CliptuneError, some_of
from cliptune.features.encoders import SECOND
from cliptune.heads import Fit, Head, TrainingSet, find_groups, fit_head
from cliptune.heads.choice import POOL, FeatureSet, winner
from cliptune.heads.fitting import fit_multi_label_head, refit_head
from cliptune.heads.thresholds import answers_of
from cliptune.prompts import expand_templates, unit

from .config import AUTO, for_any_method
from .examples import Example, Examples
from .head_model import HeadModel
from .model import Model
from .prediction import probabilities_of
from .summary import FitSummary, Score, summarize

logger = logging.getLogger(__name__)

MAX_LOGITS = 200_000_000  # Pictures times classes. Several such tables are held at once.
CHOOSES_THE_DATA = ("DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES", "DATASET.NAMES")
# Words that fit any picture. With several labels, zero-shot names the classes that fit it better.
NEUTRAL_NAMES = ("thing", "scene", "something")
MAX_SHARES_SHOWN = 12
POOL_IS_KEPT = (
    "The pool is used although its log loss is not the lowest. It usually helps, so it is dropped "
    "only where ten or more random pictures clearly do worse with it."
)


class Fitter:
    """`model` gives the classes, the backbone and the options. What it has learned is dropped, but
    for the `earlier` examples if those are given. The `pool` has no labels.
    """

    def __init__(
        self,
        model: Model,
        examples: Collection,
        pool: Collection = (),
        methods: Sequence[str] = (),
        epochs: int = 50,
        earlier: Examples | None = None,
    ) -> None:
        own, self._items = model.config, [*examples, *pool]
        labelled = len(examples) + (len(earlier.labelled) if earlier else 0)
        unlabelled = len(pool) + (len(earlier.rows) - len(earlier.labelled) if earlier else 0)
        _check_request(model, labelled, unlabelled, methods)
        self._shared, self._methods, self._epochs = for_any_method(own.options), methods, epochs
        options = {"CACHE.ENABLED": True, **(own.options if own.method == AUTO else self._shared)}
        config = replace(own, method=AUTO, options=options, seed=own.checked_seed, learned=None)
        self.auto = (
            model.with_config(config)
            if isinstance(model, HeadModel)
            else HeadModel(config, model.backbone, model.device)
        )
        self._notes: list[str] = []
        self._examples = self._encoded(len(examples), earlier)
        if labelled and not self._examples.labelled:
            raise CliptuneError("None of the labelled pictures could be read.")
        self.training = self._grouped(self._examples.training_set(len(own.classes.labels)))

    def fit(self) -> tuple[Model, FitSummary]:
        own, training = self.auto.config, self.training
        labels, decision = own.classes.labels, own.decision
        fit, model = self._against_trained_methods() if self._methods else (self._fit_head(), None)
        self.chosen, model = fit, model or self._head_model(fit)
        shares = decision.shares(fit, training, labels)
        offsets, thresholds = decision.offsets(shares, fit, training, labels, own.multi_label)
        if offsets is not None:
            model = model.with_offsets(offsets)
        positions = [row.position for row in self._examples.labelled or self._examples.rows]
        summary = summarize(fit, training, positions, labels, own.multi_label, offsets)
        tried = {one.name for one in summary.candidates}
        summary.candidates.extend(Score(method) for method in self._methods if method not in tried)
        summary.notes.extend([*self._notes, *self._notes_on(fit, shares)])
        return model, replace(summary, thresholds=thresholds)

    def refit(self, earlier: Fit | None) -> Head:
        """An earlier fit's method on these labels, which takes no cross-validation."""
        if self.auto.config.multi_label:
            return self._fit_head().head
        choice = earlier.choice if earlier else None
        # The ensemble takes seconds to encode, which an earlier fit with labels has spent already.
        text, ensemble, scale = self._names(with_ensemble=choice is not None)
        return refit_head(self.training, text, ensemble, scale, self._feature_sets, choice)

    def doubts(self) -> dict[int, Tensor]:
        """After `fit`: by their positions, the held-out logits [C] of the pictures that got another
        answer than their label. The least likely label comes first.
        """
        if not (choice := self.chosen.choice):
            return {}
        targets, several = self.training.targets[choice.held_out], self.auto.config.multi_label
        wrong = (answers_of(choice.logits, several) != targets).any(1).nonzero()[:, 0]
        misses = (probabilities_of(choice.logits, several) - targets.float()).abs().amax(1)
        rows, order = self._examples.labelled, wrong[misses[wrong].argsort(descending=True)]
        return {rows[choice.held_out[at]].position: choice.logits[at] for at in order.tolist()}

    def _encoded(self, labelled: int, earlier: Examples | None) -> Examples:
        """Only labels can show whether a second encoder is worth its time."""
        auto = self.auto
        wanted = auto if labelled or earlier else auto.with_options(ENCODER=NO_ENCODER)
        read, features, widths = wanted.features_of([item.picture for item in self._items])
        if unread := len(self._items) - len(read):
            self._notes.append(f"Left out, as they could not be read: {unread:,} pictures.")
        rows = [Example.of(self._items[at], at < labelled, at) for at in read]
        examples = Examples(rows, features, widths)
        self._notes += wanted.notes
        return (examples.after(earlier) if earlier else examples).each_once()

    def _fit_head(self, outside: Any = None) -> Fit:
        auto, seed, feature_sets = self.auto, self.auto.config.seed, self._feature_sets
        if not auto.config.multi_label:
            names = self._names(with_ensemble=bool(self._examples.labelled))
            return fit_head(self.training, *names, seed, outside, feature_sets)
        text, neutral = auto.name_features(), unit(auto.text_features(NEUTRAL_NAMES).mean(0))
        scale = auto.image_model.logit_scale
        return fit_multi_label_head(self.training, text, neutral, scale, seed, feature_sets)

    def _names(self, with_ensemble: bool) -> tuple[Tensor, Tensor, float]:
        """Their features [C, D] from the templates and from the ensemble, and the logit scale."""
        text, more = self.auto.name_features(), expand_templates(["openai7"] * with_ensemble)
        return text, self.auto.name_features(more), self.auto.image_model.logit_scale

    @property
    def _feature_sets(self) -> list[FeatureSet]:
        names = list(self._examples.widths)
        free = len(names) - (SECOND in names)
        feature_sets = [FeatureSet("middle blocks", free)] * (free > 1)
        return feature_sets + [FeatureSet("two encoders", len(names), True)] * (SECOND in names)

    def _head_model(self, fit: Fit) -> HeadModel:
        auto, rows = self.auto, self._examples.labelled or self._examples.rows
        pictures = [self._items[row.position].picture for row in rows if row.position >= 0]
        config = replace(auto.config, options=self._shared | auto.kept_options)
        learned = auto.checkpoint_of(fit, self._examples, pictures)
        return auto.with_config(config.having_learned(learned))

    def _against_trained_methods(self) -> tuple[Fit, Model | None]:
        """The model is None if a head wins. If the winner's last training fails, the next does."""
        from .trained_candidates import TrainedCandidates  # It needs the engine.

        examples = [self._items[row.position] for row in self._examples.labelled]
        training = self.training.leading()
        trained = TrainedCandidates(self.auto, examples, training, self._shared, self._epochs)
        while True:
            fit, model = self._fit_head(trained.learners(self._methods)), None
            if fit.name not in self._methods or (model := trained.winner(fit)):
                self._notes += trained.failures.values()
                return fit, model

    def _grouped(self, training: TrainingSet) -> TrainingSet:
        rows, device = self._examples.labelled, self.auto.image_model.device
        thumbnails = {
            at: small
            for at, row in enumerate(rows)
            if row.position >= 0
            and (small := thumbnail_if_small(self._items[row.position].picture)) is not None
        }
        training, conflicts = find_groups(training, [row.group for row in rows], device, thumbnails)
        if len(sizes := (counts := training.blocks.bincount())[counts > 1]):
            self._notes.append(
                f"Groups of copies or of related pictures: {len(sizes):,}, "
                f"with {int(sizes.sum()):,} pictures."
            )
        if len(conflicts):
            names = [row.name for row in rows]
            pairs = [f"{names[one]} and {names[other]}" for one, other in conflicts.tolist()]
            self._notes.append(
                f"These look like copies, but their labels differ: {some_of(pairs)}."
            )
        return training

    def _notes_on(self, fit: Fit, shares: Tensor | None) -> list[str]:
        own, training, notes = self.auto.config, self.training, []
        if len(training.features) and len(training.unlabelled) and not fit.name.endswith(POOL):
            reason = "They are too few, or too unlike the labelled ones"
            if own.multi_label:
                reason = "With several labels a picture, only `suggest` uses them"
            elif fit.choice and fit.choice.candidates[-1].name.endswith(POOL):
                reason = "They made the answers for the held-out pictures worse"
            notes.append(f"Nothing was learned from the pictures without labels. {reason}.")
        tried = fit.choice.candidates if fit.choice else []
        losses = {one.name: one.log_loss for one in tried if one.log_loss is not None}
        if fit.name.endswith(POOL) and losses and winner(losses) != fit.name:
            notes.append(POOL_IS_KEPT)
        if slips := likely_slips(own.classes.labels, training.targets.sum(0).tolist()):
            notes.append(f"These may be misspelt: {some_of(slips)}. If so, correct and fit again.")
        if shares is not None and own.decision.prior in ("labelled", "pool"):
            pairs = zip(own.classes.labels, shares.tolist(), strict=True)
            each = [f"{label} {share:.1%}" for label, share in pairs]
            notes.append(f"The prior is: {some_of(each, MAX_SHARES_SHOWN)}.")
        return notes


def zero_shot_model(model: Model) -> Model:
    """The head for its classes that their names alone give."""
    return Fitter(model, []).fit()[0]


def _check_request(model: Model, labelled: int, unlabelled: int, methods: Sequence[str]) -> None:
    own = model.config
    classes, pictures = len(own.classes.labels), labelled + unlabelled
    if pictures * classes > MAX_LOGITS:
        raise CliptuneError(
            f"{pictures:,} pictures of {classes:,} classes are too many to fit at once. Give "
            f"at most {MAX_LOGITS // classes:,} pictures, as with --shots."
        )
    own.decision.check(own.classes.labels, own.multi_label, labelled, unlabelled)
    own.check_rejectable()
    if methods and (own.multi_label or not labelled):
        raise CliptuneError(f"{methods[0]} needs pictures with one label each. Leave it out.")
    if methods:
        from .trained_candidates import check_methods  # It needs the engine.

        check_methods(methods)
    if keys := [key for key in own.options if key.upper() in CHOOSES_THE_DATA]:
        raise CliptuneError(f"{keys[0]} cannot be set here. Use --shots, --classes or --names.")
