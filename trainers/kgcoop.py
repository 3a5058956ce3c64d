"""KgCoOp: Knowledge-guided Context Optimization (https://arxiv.org/abs/2303.13283)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from cliptune.engine import TRAINER_REGISTRY, option
from cliptune.prompts import template_features

from .coop import CoOp, CoOpOptions

TEMPLATES_THAT_DIFFER = {"DescribableTextures": "a photo of a {}, a type of texture."}


@dataclass(frozen=True)
class KgCoOpOptions(CoOpOptions):
    N_CTX: int = option(4, least=1)
    CTX_INIT: str = "a photo of a"
    WEIGHT: float = option(8.0, least=0)  # Of the distance from the dataset's template.


@TRAINER_REGISTRY.register()
class KgCoOp(CoOp):
    """CoOp, held close to the hand-written prompt."""

    options: KgCoOpOptions
    revision = 1

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        own = {"OPTIM.MAX_EPOCH": 100, "DATALOADER.TRAIN_X.BATCH_SIZE": 128}
        return super().recipe(settings) | own

    @cached_property
    def anchors(self) -> Tensor:
        template = TEMPLATES_THAT_DIFFER.get(self.dataset.name, self.dataset.template)
        return template_features(self.clip, [template], self.dataset.classnames)

    def loss(self, logits: Tensor, labels: Tensor, class_features: Tensor) -> Tensor:
        drift = 1 - (class_features * self.anchors).sum(-1).mean()
        return super().loss(logits, labels, class_features) + self.options.WEIGHT * drift
