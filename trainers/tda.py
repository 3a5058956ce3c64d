"""TDA: Efficient Test-Time Adaptation of Vision-Language Models (https://arxiv.org/abs/2403.18293)."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cliptune.adaptation import Bank, Views, entropy
from cliptune.engine import TRAINER_REGISTRY, OnlineTrainer, UnlabelledOptions, option
from cliptune.heads import affinity

# The authors' alpha and beta for each benchmark. Other data gets ImageNet's.
PUBLISHED = {
    **{"ImageNetV2": (1, 8), "ImageNetR": (1, 8), "ImageNetSketch": (2.363, 7.45)},
    **{"Caltech101": (5, 5), "OxfordPets": (2, 7), "StanfordCars": (1, 7), "OxfordFlowers": (1, 5)},
    **{"Food101": (1, 1), "FGVCAircraft": (2, 2), "SUN397": (2, 3), "DescribableTextures": (2, 3)},
    **{"EuroSAT": (4, 8), "UCF101": (3, 8)},
}
TEMPLATES = {
    **dict.fromkeys(("ImageNetR", "ImageNetSketch"), "openai80"),
    **dict.fromkeys(
        ("ImageNet", "ImageNetA", "ImageNetV2", "Caltech101", "StanfordCars", "SUN397"), "openai7"
    ),
}
UNSURE = (0.2, 0.5)  # Of the entropy in nats over its greatest value in bits, as in their code.
PLAUSIBLE = 0.03


@dataclass(frozen=True)
class TDAOptions(UnlabelledOptions):
    N_VIEWS: int = option(None, least=1, most=1024)  # 64 on ImageNet's shifts, else 1.
    AUGMIX: bool = True
    ALPHA: float = option(None, least=0)  # The attraction: the authors' for a benchmark, else 2.
    BETA: float = option(None, least=0)  # Its sharpness: the authors', else 5.
    NEGATIVE_ALPHA: float = option(None, least=0)  # The repulsion: 0.117.
    CAPACITY: int = option(3, least=0)  # The sure images kept for each class.
    NEGATIVE_CAPACITY: int = option(2, least=0)  # The unsure ones.


@TRAINER_REGISTRY.register()
class TDA(OnlineTrainer):
    """Remembers each class's surest images, which attract, and some unsure ones, which repel."""

    options: TDAOptions
    revision = 1

    def initial_state(self) -> tuple[Bank, Bank]:
        classes, width, options = self.dataset.num_classes, self.clip.feature_width, self.options
        return (
            Bank(classes, options.CAPACITY, self.device, features=width),
            Bank(
                classes, options.NEGATIVE_CAPACITY, self.device, features=width, plausible=classes
            ),
        )

    def step(self, state: tuple[Bank, Bank], views: Views) -> Tensor:
        (positive, negative), options = state, self.options
        features, logits, log_probabilities = (part[0] for part in self.pooled(views))
        label, doubt = int(logits.argmax()), float(entropy(log_probabilities))
        positive.offer(label, doubt, features=features)
        if UNSURE[0] * math.log2(len(logits)) < doubt < UNSURE[1] * math.log2(len(logits)):
            plausible = (log_probabilities > math.log(PLAUSIBLE)) & (log_probabilities < 0)
            negative.offer(label, doubt, features=features, plausible=plausible)

        attraction = affinity(positive["features"] @ features, options.BETA) * positive.filled
        repulsion = affinity(negative["features"] @ features, 1).flatten()
        against = repulsion @ negative["plausible"].flatten(0, 1)
        return (logits + options.ALPHA * attraction.sum(1) - options.NEGATIVE_ALPHA * against)[None]

    def automatic_options(self) -> dict[str, Any]:
        (alpha, beta), scale = PUBLISHED.get(self.dataset.name, (2, 5)), self.clip.relative_scale
        views = 64 if self.dataset.family == "imagenet_shift" else 1
        return {
            "N_VIEWS": views,
            "ALPHA": alpha * scale,
            "BETA": beta,
            "NEGATIVE_ALPHA": 0.117 * scale,
        }

    def default_templates(self) -> list[str]:
        return [TEMPLATES.get(self.dataset.name, self.dataset.template)]
