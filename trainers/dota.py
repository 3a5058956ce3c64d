"""DOTA: Distributional Test-Time Adaptation of Vision-Language Models (https://arxiv.org/abs/2409.19375)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.adaptation import Views, most_confident
from cliptune.engine import TRAINER_REGISTRY, OnlineTrainer, UnlabelledOptions, option
from cliptune.heads import Head, Span, discriminant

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
    N_VIEWS: int = option(None, least=1, most=1024)  # 64 on ImageNet's shifts, else 1.
    AUGMIX: bool = True
    # How fast the Gaussians' weight grows: the authors' for a benchmark, else 0.005.
    RHO: float = option(None, least=0)
    ETA: float = option(None, least=0)  # That weight's limit: the authors', else 0.2.
    EPSILON: float = option(None, above=0, most=1)  # The ridge: the authors', else 0.0001.


class RunningGaussians:
    """Each class's mean and covariance, over all images so far, by their probabilities.

    They are kept in the span of those images, outside which nothing has changed. That gives the
    same likelihoods, and early in a stream makes the matrices small.
    """

    def __init__(self, classes: int, width: int, device: torch.device) -> None:
        self.span, self.counts = Span(width, device), torch.ones(classes, device=device)
        first = self.span.add(torch.full((1, width), FIRST_MEAN, device=device))
        self.means, self._scatters = first.expand(classes, -1), first.new_zeros(classes, 0, 0)
        self._epsilon = 0.0  # The authors' first covariance has none.

    def coordinates(self, features: Tensor) -> Tensor:
        """[V, D] -> [V, K], in the span that these have just widened."""
        features = self.span.add(features)
        if more := features.shape[1] - self._scatters.shape[1]:
            self._scatters = F.pad(self._scatters, (0, more, 0, more))
            self.means = F.pad(self.means, (0, features.shape[1] - self.means.shape[1]))
        return features

    def likelihood(self) -> Head:
        shares = (1 - self._epsilon) / (len(self.counts) * self.counts)
        covariance = torch.tensordot(shares, self._scatters, 1)
        covariance.diagonal().add_(FIRST_VARIANCE * shares.sum() + self._epsilon)
        return discriminant(self.means, covariance)

    def add(self, features: Tensor, probabilities: Tensor, epsilon: float) -> None:
        """One image's views [V, K] and [V, C]."""
        counts, residuals = self.counts + probabilities.sum(0), features[:, None] - self.means
        weighted = probabilities[..., None] * residuals
        # Most classes are too unlikely to change even the last digit of their count.
        for label in (counts != self.counts).nonzero()[:, 0].tolist():
            self._scatters[label].addmm_(weighted[:, label].T, residuals[:, label])
        self.means = self.means + weighted.sum(0) / counts[:, None]
        self.counts, self._epsilon = counts, epsilon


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
        features, logits = state.coordinates(views.features[0, kept]), logits[kept]
        weight = (options.RHO * state.counts.mean() / len(kept)).clamp(max=options.ETA)
        likelihood = state.likelihood()(features.mean(0, keepdim=True))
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
