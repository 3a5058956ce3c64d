"""OGA: Online Gaussian Test-Time Adaptation of Vision-Language Models (https://arxiv.org/abs/2501.04352)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cliptune.adaptation import Bank, Views, entropy
from cliptune.engine import TRAINER_REGISTRY, OnlineTrainer, UnlabelledOptions, option
from cliptune.heads import Head, ridge_discriminant

from .transclip import authors_templates


@dataclass(frozen=True)
class OGAOptions(UnlabelledOptions):
    BATCH_SIZE: int = option(32, least=1)  # The images of a step.
    CAPACITY: int = option(8, least=1)  # The images kept for each class.
    WEIGHT: float = option(None, least=0)  # Of the likelihood: 0.05 at CLIP's logit scale.
    # Divide a bank's sum by its size, and not by CAPACITY as the authors' code does.
    TRUE_MEANS: bool = False


@dataclass
class Memory:
    bank: Bank
    means: Tensor  # [C, D]
    head: Head


@TRAINER_REGISTRY.register()
class OGA(OnlineTrainer):
    """Adds to the logits the likelihood under Gaussians of each class's surest images so far."""

    options: OGAOptions
    revision = 1

    @property
    def images_a_step(self) -> int:
        return self.options.BATCH_SIZE

    def initial_state(self) -> Memory:
        text = self.prototypes()
        bank = Bank(len(text), self.options.CAPACITY, self.device, features=text.shape[1])
        return Memory(bank, text.clone(), self._fit(bank, text))

    def step(self, state: Memory, views: Views) -> Tensor:
        features, logits, log_probabilities = self.pooled(views)
        offers = logits.argmax(1).tolist(), entropy(log_probabilities).tolist(), features
        entered = [state.bank.offer(*why, features=one) for *why, one in zip(*offers, strict=True)]
        if any(entered):
            counts = state.bank.filled.sum(1, keepdim=True)
            # Their code divides by the capacity, even while a bank is not full.
            divisor = counts if self.options.TRUE_MEANS else self.options.CAPACITY
            state.means = (state.bank["features"].sum(1) / divisor).where(counts > 1, state.means)
            state.head = self._fit(state.bank, state.means)
        return logits + self.options.WEIGHT * state.head(features)

    def _fit(self, bank: Bank, means: Tensor) -> Head:
        residuals, width = bank["features"][bank.filled] - means[bank.labels], means.shape[1]
        if bank.filled.sum(1).max() < 3:
            weight = width * means
        elif len(residuals) <= 4 * width:
            return ridge_discriminant(means, residuals)
        else:
            weight = means @ torch.linalg.pinv(residuals.T.cov(), hermitian=True)
        return Head.linear(weight, -(weight * means).sum(1) / 2)

    def automatic_options(self) -> dict[str, Any]:
        return {"WEIGHT": 0.05 * self.clip.relative_scale}

    def default_templates(self) -> list[str]:
        return authors_templates(self.dataset)
