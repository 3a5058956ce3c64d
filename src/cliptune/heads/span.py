"""The subspace that some features span, in which a covariance is cheaper to invert."""

import torch
from torch import Tensor
from torch.nn import functional as F

GROWTH = 64  # Room is made for this many directions at a time.
NEGLIGIBLE = 1e-9  # Of a feature's length.


class Span:
    """An orthonormal basis that grows. Its directions that are not yet in use are zero."""

    def __init__(self, width: int, device: torch.device) -> None:
        # In fp32, what is left of a feature that is nearly in the span would be mostly rounding.
        self._basis, self._used = torch.zeros(0, width, dtype=torch.float64), 0
        self._device = device

    def add(self, features: Tensor) -> Tensor:
        """Takes in [N, D], and returns their coordinates [N, K]. Earlier ones keep theirs."""
        features, width = features.cpu().double(), features.shape[1]
        for feature in features if self._used < width else ():
            rest = feature
            for _ in range(2):  # A second pass removes what rounding has left of the first.
                rest = rest - (self._basis @ rest) @ self._basis
            if self._used < width and rest.norm() > NEGLIGIBLE * feature.norm():
                if self._used == len(self._basis):
                    self._basis = F.pad(self._basis, (0, 0, 0, min(GROWTH, width - self._used)))
                self._basis[self._used] = rest / rest.norm()
                self._used += 1
        return (features @ self._basis.T).float().to(self._device)
