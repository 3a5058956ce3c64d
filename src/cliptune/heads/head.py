"""The one form that every candidate takes, so that a mixture of them is one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from cliptune.errors import CliptuneError

SHARPNESS = 5.5  # Tip-Adapter's beta.
COSINES_AT_ONCE = 2**24


def affinity(cosines: Tensor, sharpness: Tensor | float) -> Tensor:
    """Tip-Adapter's nearness: 1 for the same feature, and towards 0 for others."""
    return (sharpness * (cosines - 1)).exp()


def cache_votes(votes: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each of K stored pictures votes for its class: [..., K] and [K] -> [..., C]."""
    none = votes.new_zeros(*votes.shape[:-1], classes)
    return none.scatter_add(-1, labels.expand_as(votes), votes)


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

    @classmethod
    def matches(cls, weights: Mapping[str, Tensor]) -> bool:
        """Whether a checkpoint's weights are a head's."""
        return weights.keys() == {part.name for part in fields(cls)}

    @classmethod
    def from_state(cls, weights: Mapping[str, Tensor]) -> Self:
        """A checkpoint's reader makes every tensor a float."""
        return cls(**{**weights, "key_labels": weights["key_labels"].long()})

    def state(self) -> dict[str, Tensor]:
        return dict(vars(self))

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
        votes = self.key_weights * affinity(features @ self.keys.T, SHARPNESS)
        return logits + cache_votes(votes, self.key_labels, len(self.bias))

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


def checked(logits: Tensor, names: Sequence[str], advice: str = "") -> Tensor:
    """Brings logits [B, C] to the CPU. For a GPU, this is where each batch is waited for."""
    logits = logits.detach().float().cpu()
    for name, row in zip(names, logits, strict=True):
        if not row.softmax(0).isfinite().all():
            raise CliptuneError(
                f"The loss or the logits for {name} are not finite. Lower the trainer's LR, "
                f"or, if it runs in fp16, set its PREC to fp32{advice}."
            )
    return logits
