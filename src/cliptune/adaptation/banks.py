"""What the online methods share: one summary of an image's views, and a memory of sure images."""

from typing import NamedTuple

import torch
from torch import Tensor

from .objectives import log_mean_probability, most_confident, take


class Pooled(NamedTuple):
    """Means over each image's most confident views."""

    features: Tensor  # [B, D], of unit vectors
    logits: Tensor  # [B, C]
    log_probabilities: Tensor  # [B, C]


def pool_confident(features: Tensor, logits: Tensor, share: float) -> Pooled:
    """Unit features [B, N, D] and logits [B, N, C]."""
    kept = most_confident(logits, share)
    features, logits = take(features, kept), take(logits, kept)
    return Pooled(features.mean(1), logits.mean(1), log_mean_probability(logits))


class Bank:
    """For each class, the `capacity` images of lowest entropy that were offered for it.

    `bank[name]` is [C, capacity, width], with zeros in the empty places.
    """

    def __init__(self, classes: int, capacity: int, device: torch.device, **widths: int) -> None:
        self._entropies: list[list[float]] = [[] for _ in range(classes)]
        self._capacity = capacity
        self._values = {
            name: torch.zeros(classes, capacity, width, device=device)
            for name, width in widths.items()
        }
        self.filled = torch.zeros(classes, capacity, dtype=torch.bool, device=device)

    def __getitem__(self, name: str) -> Tensor:
        return self._values[name]

    @property
    def labels(self) -> Tensor:
        """The class of each row of `bank[name][bank.filled]`."""
        return self.filled.nonzero()[:, 0]

    def accepts(self, label: int, entropy: float) -> bool:
        """In a tie the older image stays."""
        held = self._entropies[label]
        return len(held) < self._capacity or entropy < max(held, default=entropy)

    def offer(self, label: int, entropy: float, **values: Tensor) -> bool:
        """Returns whether it entered."""
        if not self.accepts(label, entropy):
            return False
        held = self._entropies[label]
        place = len(held) if len(held) < self._capacity else held.index(max(held))
        held[place : place + 1] = [entropy]
        self.filled[label, place] = True
        for name, value in values.items():
            self._values[name][label, place] = value
        return True
