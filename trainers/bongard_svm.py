"""Support-set standardisation for Bongard problems (https://arxiv.org/abs/2309.03468)."""

from torch import Tensor

from cliptune.adaptation import Sides, linear_svm
from cliptune.engine import TRAINER_REGISTRY, BongardOptions, BongardTrainer


@TRAINER_REGISTRY.register()
class BongardSVM(BongardTrainer):
    """For each Bongard task, a linear SVM on features that its own supports standardise."""

    options: BongardOptions
    revision = 1

    def rule(self, sides: Sides) -> Tensor:
        return linear_svm(sides)
