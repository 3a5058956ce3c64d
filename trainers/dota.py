"""DOTA: Distributional Test-Time Adaptation of Vision-Language Models (https://arxiv.org/abs/2409.19375)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cliptune.adaptation import Views, most_confident
from cliptune.engine import TRAINER_REGISTRY, OnlineTrainer, UnlabelledOptions, option
from cliptune.heads import discriminant

from .tda import TEMPLATES

# The authors' rho and eta for each benchmark. Other data gets ImageNet's.
PUBLISHED = {
    **{"ImageNetA": (0.02, 0.5), "ImageNetR": (0.0025, 0.3), "ImageNetSketch": (0.03, 0.8)},
    **dict.fromkeys(("ImageNetV2", "Food101"), (0.01, 0.1)),
    **dict.fromkeys(("Caltech101", "OxfordPets", "DescribableTextures"), (0.02, 0.3)),
    **dict.fromkeys(("FGVCAircraft", "SUN397"), (0.01, 0.2)),
    **{"StanfordCars": (0.01, 0.3), "OxfordFlowers": (0.02, 0.2)},
    **{"EuroSAT": (0.05, 3), "UCF101": (0.02, 0.4)},
}
EPSILONS = {"Caltech101": 0.002, "Food101": 4e-5}
FIRST_MEAN, FIRST_VARIANCE, CONFIDENT_SHARE = 0.001, 0.002, 0.1


@dataclass(frozen=True)
class DOTAOptions(UnlabelledOptions):
    N_VIEWS: int = option(None, least=1, most=1024)
    AUGMIX: bool = True
    RHO: float = option(None, least=0)
    ETA: float = option(None, least=0)
    EPSILON: float = option(None, above=0, most=1)


class RunningGaussians:
    """Each class's mean and covariance, over all images so far, by their probabilities."""

    def __init__(self, classes: int, width: int, device: torch.device) -> None:
        self.counts = torch.ones(classes, device=device)
        self.means = torch.full((classes, width), FIRST_MEAN, device=device)
        self.shared = FIRST_VARIANCE * torch.eye(width, device=device)  # The classes' mean.
        self._scatters = self.shared.repeat(classes, 1, 1)

    def add(self, features: Tensor, probabilities: Tensor, epsilon: float) -> None:
        """One image's views [V, D] and [V, C]."""
        counts, residuals = self.counts + probabilities.sum(0), features[:, None] - self.means
        weighted = probabilities[..., None] * residuals
        # Most classes are too unlikely to change even the last digit of their count.
        for label in (counts != self.counts).nonzero()[:, 0].tolist():
            self._scatters[label].addmm_(weighted[:, label].T, residuals[:, label])
        self.counts, self.means = counts, self.means + weighted.sum(0) / counts[:, None]
        shares = (1 - epsilon) / (len(counts) * counts)
        self.shared = torch.tensordot(shares, self._scatters, 1)
        self.shared.diagonal().add_(epsilon)


@TRAINER_REGISTRY.register()
class DOTA(OnlineTrainer):
    """Keeps a Gaussian for each class and no image, and trusts them more as the stream goes on."""

    options: DOTAOptions
    revision = 1

    def initial_state(self) -> RunningGaussians:
        return RunningGaussians(self.dataset.num_classes, self.clip.feature_width, self.device)

    def step(self, state: RunningGaussians, views: Views) -> Tensor:
        logits, options = self.untuned_logits(views)[0], self.options
        kept = most_confident(logits, CONFIDENT_SHARE)
        features, logits = views.features[0, kept], logits[kept]
        weight = (options.RHO * state.counts.mean() / len(kept)).clamp(max=options.ETA)
        likelihood = discriminant(state.means, state.shared)(features.mean(0, keepdim=True))
        state.add(features, logits.softmax(1), options.EPSILON)
        return logits.mean(0) + weight * likelihood

    def automatic_options(self) -> dict[str, Any]:
        name, scale = self.dataset.name, self.clip.relative_scale
        rho, eta = PUBLISHED.get(name, (0.005, 0.2))
        return {
            "N_VIEWS": 64 if self.dataset.family == "imagenet_shift" else 1,
            "RHO": rho * scale,
            "ETA": eta * scale,
            "EPSILON": EPSILONS.get(name, 1e-4),
        }

    def default_templates(self) -> list[str]:
        return [TEMPLATES.get(self.dataset.name, self.dataset.template)]
