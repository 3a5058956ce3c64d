"""Fits a head to pictures, tries trained methods against it if asked, and keeps the best."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cliptune.data.collection import Collection
from cliptune.data.pictures import name_of
from cliptune.errors import CliptuneError, some_of
from cliptune.heads import Fit, TrainingSet, find_groups, fit_head
from cliptune.prompts import expand_templates
from cliptune.values import Setting

from .config import AUTO, for_any_method
from .head_model import HeadModel
from .model import Model
from .prediction import NO_LABEL
from .summary import FitSummary, Score, summarize

logger = logging.getLogger(__name__)

MAX_LOGITS = 200_000_000  # Pictures times classes. Several such tables are held at once.
CHOOSES_THE_DATA = ("DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES", "DATASET.NAMES")


class Fitter:
    """`model` gives the classes, the backbone and the options. What it has learned is dropped."""

    def __init__(
        self, model: Model, examples: Collection, methods: Sequence[str] = (), epochs: int = 50
    ) -> None:
        own = model.config
        _check_request(own.options, examples, len(own.classes.labels), methods)
        self._shared, self._methods, self._epochs = for_any_method(own.options), methods, epochs
        options = {"CACHE.ENABLED": True, **(own.options if own.method == AUTO else self._shared)}
        seed = 1 if own.seed < 0 else own.seed  # As in a run, where it is Dassl's "no seed".
        Setting(1, most=2**32 - 1).check("The seed", seed)
        config = replace(own, method=AUTO, options=options, seed=seed, learned=None)
        self.auto = auto = HeadModel(config, model.backbone, model.device)
        self._text = auto.name_features(), auto.name_features(expand_templates(["openai7"]))

        read, self.features = auto.features_of([item.picture for item in examples])
        self._notes = []
        if unread := len(examples) - len(read):
            self._notes.append(f"Left out, as they could not be read: {unread:,} pictures.")
        self._positions = [at for at in read if examples[at].labels] or read
        self._examples = [examples[at] for at in self._positions]
        labels = torch.tensor([(*examples[at].labels, NO_LABEL)[0] for at in read])
        self._training = self._grouped(
            TrainingSet.of(self.features, labels, len(own.classes.labels))
        )

    def fit(self) -> tuple[Model, FitSummary]:
        auto = self.auto
        if self._methods:
            fit, model = self._against_trained_methods()
        else:
            fit, model = self._fit_head({}), None
        if model is None:
            # The templates themselves, as a file of them may go.
            config = replace(auto.config, options=self._shared | {"TEMPLATES": auto.templates})
            learned = auto.checkpoint_of(fit, [item.picture for item in self._examples])
            model = HeadModel(config.having_learned(learned), auto.backbone, auto.device)
        summary = summarize(fit, self._training, self._positions, auto.config.classes.labels)
        tried = {one.name for one in summary.candidates}
        summary.candidates.extend(Score(method) for method in self._methods if method not in tried)
        summary.notes.extend(self._notes)
        return model, summary

    def _fit_head(self, outside: Any) -> Fit:
        scale, seed = self.auto.image_model.logit_scale, self.auto.config.seed
        return fit_head(self._training, *self._text, scale, seed, outside)

    def _against_trained_methods(self) -> tuple[Fit, Model | None]:
        """The model is None if a head wins. If the winner's last training fails, the next does."""
        from .trained_candidates import TrainedCandidates  # It needs the engine.

        trained = TrainedCandidates(
            self.auto, self._examples, self._training, self._shared, self._epochs
        )
        while True:
            fit, model = self._fit_head(trained.learners(self._methods)), None
            if fit.name not in self._methods or (model := trained.winner(fit)):
                self._notes += trained.failures.values()
                return fit, model

    def _grouped(self, training: TrainingSet) -> TrainingSet:
        given = [item.group for item in self._examples]
        training, conflicts = find_groups(training, given, self.auto.image_model.device)
        if len(sizes := (counts := training.blocks.bincount())[counts > 1]):
            self._notes.append(
                f"Groups of copies or of related pictures: {len(sizes):,}, "
                f"with {int(sizes.sum()):,} pictures."
            )
        if len(conflicts):
            self._notes.append(
                f"These look like copies, but their labels differ: {self._named(conflicts)}."
            )
        return training

    def _named(self, pairs: Tensor) -> str:
        names = [name_of(item.picture) for item in self._examples]
        return some_of([f"{names[one]} and {names[other]}" for one, other in pairs.tolist()])


def _check_request(
    options: dict[str, Any], examples: Collection, classes: int, methods: Sequence[str]
) -> None:
    if len(examples) * classes > MAX_LOGITS:
        raise CliptuneError(
            f"{len(examples):,} pictures of {classes:,} classes are too many to fit at once. Give "
            f"at most {MAX_LOGITS // classes:,} pictures, as with --shots."
        )
    if any(len(item.labels) > 1 for item in examples):
        raise CliptuneError("A picture has several labels, and `fit` takes one a picture.")
    if methods and not any(item.labels for item in examples):
        raise CliptuneError(f"{methods[0]} needs labelled pictures. Leave it out.")
    if methods:
        from .trained_candidates import check_methods  # It needs the engine.

        check_methods(methods)
    if keys := [key for key in options if key.upper() in CHOOSES_THE_DATA]:
        raise CliptuneError(f"{keys[0]} cannot be set here. Use --shots, --classes or --names.")
