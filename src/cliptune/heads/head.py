"""The one form that every candidate takes, so that a mixture of them is one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.errors import CliptuneError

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
    """A linear layer, plus the votes of K stored unit features, as in Tip-Adapter and ProKeR.

    Each reads as many of the features' columns as it is wide, from the first. So a head on the
    embedding alone can be added to one that reads further features after it.
    """

    weight: Tensor  # [C, D]
    bias: Tensor  # [C]
    keys: Tensor  # [K, D']
    key_values: Tensor  # [K, C]
    sharpness: Tensor  # []

    @classmethod
    def linear(cls, weight: Tensor, bias: Tensor | None = None) -> Self:
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        no_keys = weight.new_zeros(0, 0), weight.new_zeros(0, len(weight))
        return cls(weight, bias, *no_keys, weight.new_zeros(()))

    @classmethod
    def matches(cls, weights: Mapping[str, Tensor]) -> bool:
        """Whether a checkpoint's weights are a head's."""
        return weights.keys() == {part.name for part in fields(cls)}

    def state(self) -> dict[str, Tensor]:
        return dict(vars(self))

    @property
    def width(self) -> int:
        return self.weight.shape[1]

    def __call__(self, features: Tensor) -> Tensor:
        """[N, D or more] -> logits [N, C]."""
        if len(self.keys) and not torch.compiler.is_compiling():
            parts = features.split(COSINES_AT_ONCE // len(self.keys) + 1)
            return torch.cat([self._logits(part) for part in parts])
        return self._logits(features)

    def _logits(self, features: Tensor) -> Tensor:
        logits = features[:, : self.width] @ self.weight.T + self.bias
        if not len(self.keys):
            return logits
        cosines = features[:, : self.keys.shape[1]] @ self.keys.T
        return logits + affinity(cosines, self.sharpness) @ self.key_values

    def __mul__(self, factor: float) -> "Head":
        if factor == 0:  # It reads nothing, so that a mixture needs no more than its other parts.
            return Head.linear(self.weight[:, :0])
        weight, bias, values = (factor * x for x in (self.weight, self.bias, self.key_values))
        return Head(weight, bias, self.keys, values, self.sharpness)

    def __add__(self, other: "Head") -> "Head":
        if len(self.keys) and len(other.keys):
            raise ValueError("Only one of two heads that are added may have keys.")
        width = max(self.width, other.width)
        first, second = (F.pad(one.weight, (0, width - one.width)) for one in (self, other))
        voter = self if len(self.keys) else other
        return replace(voter, weight=first + second, bias=self.bias + other.bias)

    def shifted(self, offsets: Tensor) -> "Head":
        return replace(self, bias=self.bias + offsets)

    def after(self, centre: Tensor, scales: Tensor) -> "Head":
        """The head for raw features, of one that reads (features - centre) * scales, all [D]."""
        weight = self.weight * scales[: self.width]
        return replace(self, weight=weight, bias=self.bias - weight @ centre[: self.width])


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
