"""All that a classifier is made from. It is what a classifier's file holds."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.backbone import ImageModel
from cliptune.backbone.image_only import DEFAULT_ENCODER
from cliptune.backbone.names import from_anywhere
from cliptune.data.classes import Classes, check_classnames
from cliptune.data.names import label_key
from cliptune.data.viewing import Viewing
from cliptune.errors import CliptuneError
from cliptune.heads import NORMAL_OR_NOT, ONE_LABEL, Confidence
from cliptune.heads.decision import Decision, HeldOut
from cliptune.heads.normal import ANOMALOUS
from cliptune.heads.task import Task
from cliptune.prompts.checkpoints import Checkpoint
from cliptune.values import Setting

from .examples import KeptExamples
from .goals import LABELLED, POOL, Goals
from .summary import FitSummary

logger = logging.getLogger(__name__)

AUTO = "Auto"  # The method that chooses a head.
BACKBONE, SECOND = "backbone", "second"  # The kinds of encoder.


@dataclass(frozen=True)
class EncoderRecord:
    """All that an encoder's features depend on. What an earlier release did not note is None."""

    kind: str
    name: str  # With the revision, if it was downloaded.
    weights_sum: float | None = None
    preprocessing: dict[str, Any] | None = None
    blocks: Sequence[int] = ()  # Those whose mean token it gives too.
    is_read: bool = True  # If the head does not read it, only the kept examples have its features.
    with_registers: bool = False  # Whether its mean token takes those in.

    @classmethod
    def of(cls, kind: str, model: ImageModel, **more: Any) -> Self:
        name = from_anywhere(model.pinned_name)
        return cls(kind, name, model.image_weights_sum, model.preprocessing_record, **more)

    def check(self, model: ImageModel) -> None:
        if self.weights_sum and not math.isclose(self.weights_sum, model.image_weights_sum):
            changed = "other weights"
        elif self.preprocessing and self.preprocessing != model.preprocessing_record:
            changed = "another preprocessing"
        else:
            return
        remedy = "--backbone" if self.kind == BACKBONE else "--set ENCODER"
        raise CliptuneError(
            f"{model.name} has {changed} than the model that this classifier was made with. Give "
            f"{remedy} that one."
        )


@dataclass(frozen=True)
class ModelConfig:
    classes: Classes
    backbone: str
    method: str
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 1
    learned: Checkpoint | None = None  # A head's weights, or a trainer's.
    task: Task = ONE_LABEL
    goals: Goals = field(default_factory=Goals)
    viewing: Viewing = field(default_factory=Viewing)
    # The rest is there once it has been fitted or saved.
    encoders: Sequence[EncoderRecord] = ()  # The backbone first.
    confidence: Confidence | None = None
    decided: Decision | None = None
    held_out: HeldOut | None = None  # So that a threshold can be moved.
    examples: KeptExamples | None = None  # So that more can be added.
    summary: FitSummary | None = None

    @property
    def decision(self) -> Decision:
        return self.decided or Decision(self.task)

    @property
    def normal(self) -> str | None:
        """The class that all else is told from, if that is the task."""
        return self.classes.labels[0] if self.task is NORMAL_OR_NOT else None

    @property
    def flags(self) -> dict[str, Any]:
        """How users ask for its task, and how files declare it."""
        return {**self.task.flags, **({"normal": self.normal} if self.normal else {})}

    def against(self, normal: str | None, has_own_backbone: bool) -> Self:
        """For the task of telling that class from all else, if one is given."""
        if normal is None:
            return self
        if self.task.flags:
            raise CliptuneError("A picture is normal or not. Give --normal or --multi-label.")
        if label_key(normal) == ANOMALOUS:
            raise CliptuneError(f"{normal!r} is the answer for all that is not normal. Rename it.")
        labels = check_classnames([normal, ANOMALOUS])
        backbone = self.backbone if has_own_backbone else DEFAULT_ENCODER
        classes = Classes(labels, [(label,) for label in labels])
        return replace(self, classes=classes, backbone=backbone, task=NORMAL_OR_NOT)

    @property
    def checked_seed(self) -> int:
        """For scikit-learn. One below zero is Dassl's "no seed", and is 1, as in a run."""
        Setting(1, most=2**32 - 1).check("The seed", self.seed)
        return 1 if self.seed < 0 else self.seed

    def encoder(self, kind: str) -> EncoderRecord | None:
        return next((record for record in self.encoders if record.kind == kind), None)

    def unfitted(self, **changes: Any) -> Self:
        """With only what was asked for."""
        asked = self.classes, self.backbone, self.method, self.options, self.seed
        return replace(
            type(self)(*asked, task=self.task, goals=self.goals, viewing=self.viewing), **changes
        )

    def having_learned(self, learned: Checkpoint) -> Self:
        """In memory, without the optimizer, and on the CPU, so that a pickle opens anywhere."""
        weights = {name: weight.cpu() for name, weight in learned.weights.items()}
        return replace(self, learned=replace(learned, path=Path(), weights=weights, optimizer=None))

    def deciding(self, goals: Goals, measured: Tensor | None = None) -> Self:
        """With the decision that meets these goals, and the summary of that. Nothing is fitted.

        `measured` is the prior [C] that a fit has found among its pictures.
        """
        if self.decided and goals == self.goals:
            return self
        labels, old = self.classes.labels, self.decision
        goals.check(self.task, labels)
        familiarity = (self.confidence or Confidence.of_names(torch.empty(0))).familiarity
        if self.decided and not self.held_out and goals == replace(self.goals, reject=goals.reject):
            if goals.recall and goals.reject:
                logger.warning("With this rejection its recall is lower. Fit it again to keep it.")
            decision = replace(old, unknown_below=familiarity.threshold(goals.reject))
        else:
            known = {LABELLED: self.examples.shares(len(labels))} if self.examples else {}
            measured = old.shares if measured is None else measured
            if measured is not None and self.goals.prior in (LABELLED, POOL):
                known[str(self.goals.prior)] = measured
            start = Decision.of_prior(self.task, goals.shares(labels, known))
            decision = goals.decision(start, labels, familiarity, self.held_out)
        summary = self.summary and self.summary.deciding(goals, decision, labels, self.held_out)
        return replace(self, goals=goals, decided=decision, summary=summary)


def for_any_method(options: Mapping[str, Any]) -> dict[str, Any]:
    """Whole config keys, and the precision."""
    return {
        key: value
        for key, value in options.items()
        if ("." in key or key == "PREC") and not key.startswith("APPROXIMATE.")
    }
