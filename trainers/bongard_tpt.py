"""TPT for Bongard-HOI reasoning (https://arxiv.org/abs/2209.07511)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from cliptune.adaptation import LabelTokenTuner, Sides, linear_svm
from cliptune.engine import TRAINER_REGISTRY, BongardTrainer, Options, option
from cliptune.prompts import unit

TEMPERATURE = 4  # Of the loss, which would otherwise vanish as soon as the supports are apart.


@dataclass(frozen=True)
class BongardTPTOptions(Options):
    N_CTX: int = option(LabelTokenTuner.LENGTH, least=1)  # Random vectors. The default is ours.
    STEPS: int = option(24, least=1)  # Of AdamW. The default is ours.
    LR: float = option(0.02, above=0)  # The learning rate. The default is ours.


@TRAINER_REGISTRY.register()
class BongardTPT(BongardTrainer):
    """For each task, learns a context and two label tokens on the support images alone."""

    options: BongardTPTOptions
    revision = 3

    def build_model(self) -> None:
        options = self.options
        self.tuner = LabelTokenTuner(
            self.clip, self.cfg.SEED, options.N_CTX, options.STEPS, options.LR
        )

    def rule(self, sides: Sides) -> Tensor:
        """Tuning for each held-out pair would take seven times as long, so an SVM stands in."""
        return linear_svm(sides)

    def margins(self, tasks: Sequence[Sides]) -> list[Tensor]:
        found = []
        for _, alike in groupby(map(_centred, tasks), lambda sides: list(map(len, sides[:2]))):
            batch = list(alike)
            supports = (torch.stack([one[side] for one in batch]) for side in (0, 1))
            classes = self.tuner.class_features(*(side.to(self.device) for side in supports)).cpu()
            found += [one.margins(yes - no) for one, (yes, no) in zip(batch, classes, strict=True)]
        return found


def _centred(sides: Sides) -> Sides:
    """What all pictures share would otherwise take most of the steps to cancel."""
    sides = Sides(*map(unit, sides))
    centre = torch.cat(sides[:2]).mean(0)
    return Sides(*((part - centre) / TEMPERATURE for part in sides))
