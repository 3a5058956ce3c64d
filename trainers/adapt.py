"""ADAPT: test-time adaptation by Gaussian alignment (https://arxiv.org/abs/2508.15568)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cliptune.adaptation import Bank, Views, entropy
from cliptune.engine import TRAINER_REGISTRY, OnlineTrainer, UnlabelledOptions, option
from cliptune.heads import discriminant, ridge_discriminant

# The authors' temperature for each benchmark. Other data gets ImageNet's 20.
TEMPERATURES = {
    **{"ImageNetV2": 30.0, "ImageNetA": 40.0, "UCF101": 70.0},
    **dict.fromkeys(("OxfordFlowers", "StanfordCars", "DescribableTextures", "SUN397"), 60.0),
    **dict.fromkeys(
        ("ImageNetR", "OxfordPets", "EuroSAT", "FGVCAircraft", "Food101", "Caltech101"), 100.0
    ),
}
IMAGE_SHARE = 0.9  # Of a class's mean. The rest is its text feature.


@dataclass(frozen=True)
class GaussianOptions(UnlabelledOptions):
    N_VIEWS: int = option(None, least=1, most=1024)  # 64 on ImageNet's shifts, else 1.
    CAPACITY: int = option(16, least=1)  # The images kept for each class.
    TEMPERATURE: float = option(None, above=0)  # The authors' for a benchmark, else 20.


@dataclass(frozen=True)
class ADAPTOptions(GaussianOptions):
    # Look into the banks with the last image that entered one, as the authors' code does.
    STALE_FEATURE: bool = False


def published_options(dataset: Any) -> dict[str, Any]:
    views = 64 if dataset.family == "imagenet_shift" else 1
    return {"N_VIEWS": views, "TEMPERATURE": TEMPERATURES.get(dataset.name, 20.0)}


class Gaussians:
    """One for each class, with a shared covariance, from a bank of the surest images."""

    def __init__(self, text: Tensor, capacity: int) -> None:
        classes, width = text.shape
        self.text, self.means = text, text.clone()
        self.bank = Bank(classes, capacity, text.device, features=width, weights=1)
        self.weighted_sums = torch.zeros_like(text)  # Of each class's bank, by its probabilities.
        self.last_entered = text[:1]
        self._count = 0
        self._sum, self._scatter = text.new_zeros(width), text.new_zeros(width, width)

    def count_class(self, label: int, sign: int = 1) -> None:
        """Add a class's residuals to the covariance's sums, or take them out before it changes."""
        residuals = self.bank["features"][label, self.bank.filled[label]] - self.means[label]
        self._count += sign * len(residuals)
        self._sum += sign * residuals.sum(0)
        self._scatter.addmm_(residuals.T, residuals, alpha=sign)

    def move_mean(self, label: int, weighted_sum: Tensor, weight: Tensor) -> None:
        """To the weighted mean of the class's bank and of these further images."""
        weights = self.bank["weights"][label, :, 0]
        self.weighted_sums[label] = weights @ self.bank["features"][label]
        mean = (self.weighted_sums[label] + weighted_sum) / (weights.sum() + weight)
        self.means[label] = self.text[label].lerp(mean, IMAGE_SHARE)

    def factorise(self) -> None:
        """While the banks hold few images, their own small matrix is the faster one to solve."""
        width, count = len(self._sum), self._count
        if count > width / 2:
            scatter = self._scatter - self._sum.outer(self._sum) / count
            if (ridge := scatter.trace() / (count - 1)) > 1e-6:
                scatter.diagonal().add_(ridge)
                self._likelihood = discriminant(self.means, scatter / width)
                return
        residuals = self.bank["features"][self.bank.filled] - self.means[self.bank.labels]
        self._likelihood = ridge_discriminant(self.means, residuals)

    def scores(
        self, features: Tensor, logits: Tensor, temperature: float, queries: Tensor
    ) -> Tensor:
        """Features [B, D] and unbiased logits [B, C] -> [B, C]. `queries` look into the bank."""
        likelihood = self._likelihood(features).log_softmax(1)
        evidence = likelihood / temperature + queries @ self.weighted_sums.T / (2 * self._count)
        # SigLIP's logits can all be negative, and a small factor would then favour a class.
        direction = torch.where(logits.amax(1, keepdim=True) > 0, 1, -1)
        exponents = direction * (evidence - evidence.amax(1, keepdim=True))
        return logits * exponents.clamp(max=30).exp()


@TRAINER_REGISTRY.register()
class ADAPT(OnlineTrainer):
    """Fits a Gaussian to each class's surest images so far, and weighs the logits by it."""

    options: ADAPTOptions
    revision = 1

    def initial_state(self) -> Gaussians:
        return Gaussians(self.prototypes(), self.options.CAPACITY)

    def step(self, state: Gaussians, views: Views) -> Tensor:
        features, logits, log_probabilities = self.pooled(views)
        label, doubt = int(logits.argmax()), float(entropy(log_probabilities))
        if state.bank.accepts(label, doubt):
            weight = log_probabilities[0, label].exp()
            state.count_class(label, sign=-1)
            state.bank.offer(label, doubt, features=features[0], weights=weight)
            # It is in the bank already, and so counts twice, as in their code.
            state.move_mean(label, weight * features[0], weight)
            state.count_class(label)
            state.factorise()
            state.last_entered = features
        queries = state.last_entered if self.options.STALE_FEATURE else features
        unbiased = logits - self.clip.logit_bias
        return state.scores(features, unbiased, self.options.TEMPERATURE, queries)

    def automatic_options(self) -> dict[str, Any]:
        return published_options(self.dataset)
