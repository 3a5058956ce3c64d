"""C-TPT: Calibrated Test-Time Prompt Tuning (https://arxiv.org/abs/2403.14119)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cliptune.adaptation import Episode
from cliptune.engine import TRAINER_REGISTRY, option

from .tpt import TPT, TPTOptions


@dataclass(frozen=True)
class CTPTOptions(TPTOptions):
    WEIGHT: float = option(None, least=0)  # Of the spread: 20 on ImageNet's shifts, else 50.


@TRAINER_REGISTRY.register()
class CTPT(TPT):
    """TPT that also spreads the class features apart, for better calibration."""

    options: CTPTOptions
    revision = 1

    def loss(self, episode: Episode, kept: Tensor) -> Tensor:
        classes = episode.class_features()
        dispersion = (classes - classes.mean(1, keepdim=True)).norm(dim=-1).mean(1)
        return super().loss(episode, kept) - self.options.WEIGHT * dispersion

    def automatic_options(self) -> dict[str, Any]:
        if self.dataset.family == "imagenet_shift":
            return super().automatic_options() | {"WEIGHT": 20.0, "AUGMIX": True}
        return super().automatic_options() | {"WEIGHT": 50.0}
