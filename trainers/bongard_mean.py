"""Support-set standardisation for Bongard problems (https://arxiv.org/abs/2309.03468)."""

from torch import Tensor

from cliptune.adaptation import Sides, nearest_mean
from cliptune.engine import TRAINER_REGISTRY, BongardOptions, BongardTrainer


@TRAINER_REGISTRY.register()
class BongardMean(BongardTrainer):
    """For each Bongard task, the nearer mean in features that its own supports standardise."""

    options: BongardOptions
    revision = 1

    def rule(self, sides: Sides) -> Tensor:
        return nearest_mean(sides)
