"""CLIP-Adapter: Better Vision-Language Models with Feature Adapters (https://arxiv.org/abs/2110.04544)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.engine import TRAINER_REGISTRY, ModelTrainer, Options, option
from cliptune.prompts import Checkpoint, ConfiguredModel, template_features, unit

from .coop import CoOp


@dataclass(frozen=True)
class CLIPAdapterOptions(Options):
    RATIO: float = option(0.2, least=0, most=1)  # The network's share of the feature.
    REDUCTION: int = option(4, least=1)  # How much narrower the network's middle is.
    TEMPLATE: str = option(None)  # The dataset's.


class FeatureAdapter(ConfiguredModel):
    defaults = CLIPAdapterOptions()
    decisive = ("RATIO",)

    def __init__(self, clip: Clip, classnames: Sequence[str], options: CLIPAdapterOptions) -> None:
        super().__init__(clip, classnames)
        width, hidden = clip.feature_width, max(clip.feature_width // options.REDUCTION, 1)
        self.fc = nn.Sequential(
            *(nn.Linear(width, hidden, bias=False), nn.ReLU()),
            *(nn.Linear(hidden, width, bias=False), nn.ReLU()),
        )
        self._ratio = options.RATIO
        self._text = template_features(clip, [options.TEMPLATE], classnames)

    def classify(self, features: Tensor) -> Tensor:
        return self.clip.logits(unit(features.lerp(self.fc(features), self._ratio)), self._text)

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        return weights.keys() == {"fc.0.weight", "fc.2.weight"}

    @classmethod
    def options_in(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        hidden, width = checkpoint.weights["fc.0.weight"].shape
        return {"REDUCTION": width // hidden}


@TRAINER_REGISTRY.register()
class CLIPAdapter(ModelTrainer):
    """Mixes into each image feature what a small network makes of it."""

    options: CLIPAdapterOptions
    revision = 1
    default_backbone = "RN50"
    model_class, folder = FeatureAdapter, "clip_adapter"

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return CoOp.recipe(settings)  # The authors give none, and point to CoOp's command.
