"""The one form that every candidate takes, so that a mixture of them is one of them."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

SHARPNESS = 5.5  # Tip-Adapter's beta.
COSINES_AT_ONCE = 2**24


@dataclass(frozen=True)
class Head:
    """A linear layer on unit features, plus the votes of K stored ones, as in Tip-Adapter."""

    weight: Tensor  # [C, D]
    bias: Tensor  # [C]
    keys: Tensor  # [K, D]
    key_labels: Tensor  # [K]
    key_weights: Tensor  # [K]

    @classmethod
    def linear(cls, weight: Tensor, bias: Tensor | None = None) -> Self:
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return cls(weight, bias, weight[:0], bias[:0].long(), bias[:0])

    def __call__(self, features: Tensor) -> Tensor:
        """Unit features [N, D] -> logits [N, C]."""
        if len(self.keys) and not torch.compiler.is_compiling():
            parts = features.split(COSINES_AT_ONCE // len(self.keys) + 1)
            return torch.cat([self._logits(part) for part in parts])
        return self._logits(features)

    def _logits(self, features: Tensor) -> Tensor:
        logits = features @ self.weight.T + self.bias
        if not len(self.keys):
            return logits
        votes = self.key_weights * (SHARPNESS * (features @ self.keys.T - 1)).exp()
        return logits.scatter_add(1, self.key_labels.expand_as(votes), votes)

    def __mul__(self, factor: float) -> "Head":
        if factor == 0:  # Without its keys, so that the mixture is linear.
            return Head.linear(torch.zeros_like(self.weight))
        weight, bias, votes = (factor * x for x in (self.weight, self.bias, self.key_weights))
        return Head(weight, bias, self.keys, self.key_labels, votes)

    def __add__(self, other: "Head") -> "Head":
        return Head(
            self.weight + other.weight,
            self.bias + other.bias,
            torch.cat([self.keys, other.keys]),
            torch.cat([self.key_labels, other.key_labels]),
            torch.cat([self.key_weights, other.key_weights]),
        )
