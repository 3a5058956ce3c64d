"""TPS: Test-Time Prototype Shifting (https://arxiv.org/abs/2403.12952)."""

from dataclasses import dataclass
from typing import Any

from cliptune.adaptation import Episode, ShiftEpisode, Views
from cliptune.engine import TRAINER_REGISTRY, option

from .tpt import TPT, TPTOptions


@dataclass(frozen=True)
class TPSOptions(TPTOptions):
    PARAMS: str = option("prompt", choices=("prompt",))


@TRAINER_REGISTRY.register()
class TPS(TPT):
    """TPT's step on a shift of each class feature, with no pass through the text encoder."""

    options: TPSOptions
    revision = 1

    def reset(self, views: Views) -> Episode:
        return ShiftEpisode(self.start, views, self.options.LR)

    def automatic_options(self) -> dict[str, Any]:
        lr = 0.001 if self.dataset.family == "other" else 0.005
        return super().automatic_options() | {"LR": lr}
