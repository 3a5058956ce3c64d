"""Weighs several sets of held-out logits into one. With a single set, that is its temperature."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn import functional as F

# Three or four weights need no more, and the time stops growing with the pictures.
MAX_LOGITS = 2_000_000
MIN_ALONE = 0.01  # At zero, logits that are no better than luck would give no answer at all.


@dataclass(frozen=True)
class OutOfFoldLogits:
    """What P parts said of N pictures that they had not learned from."""

    logits: Tensor  # [P, N, C]
    labels: Tensor  # [N]
    row_weights: Tensor  # [N]
    groups: Tensor  # [N]

    @property
    def count(self) -> float:
        return effective_count(self.groups, self.row_weights)

    def rows(self, which: Tensor) -> "OutOfFoldLogits":
        return OutOfFoldLogits(
            self.logits[:, which], self.labels[which], self.row_weights[which], self.groups[which]
        )

    def mixed(self, weights: Tensor) -> Tensor:
        """[P] -> [N, C]."""
        return torch.tensordot(weights.to(self.logits), self.logits, 1)

    def log_loss(self, weights: Tensor) -> float:
        return self.mean(F.cross_entropy(self.mixed(weights), self.labels, reduction="none"))

    def mean(self, values: Tensor) -> float:
        return float(values @ self.row_weights / self.row_weights.sum())


def effective_count(groups: Tensor, weights: Tensor | None = None) -> float:
    """How many unrelated pictures of equal weight would tell as much as these [N] (Kish's)."""
    totals = groups.bincount(weights).double()
    return float(totals.sum().square() / totals.square().sum())


def stack(
    held_out: OutOfFoldLogits, limits: Tensor | float = math.inf, floors: Tensor | float = 0
) -> Tensor:
    """The weights [P] of the least log loss, from `floors` up to `limits`."""
    from scipy.optimize import Bounds, minimize

    (parts, rows, classes), count = held_out.logits.shape, held_out.count
    if rows * classes > MAX_LOGITS:
        order = torch.randperm(rows, generator=torch.Generator().manual_seed(0))
        held_out = held_out.rows(order[: MAX_LOGITS // classes + 1])
    logits, labels = held_out.logits.double(), held_out.labels
    spreads = logits.std(2).mean(1).clamp(min=1e-9)
    logits = logits / spreads[:, None, None]
    # As in Platt's scaling: that all pictures so far were right does not prove that the next will
    # be. So one more is taken to belong to its likeliest wrong class.
    wrong = logits.sum(0).scatter(1, labels[:, None], -torch.inf).argmax(1)
    right, doubt = (F.one_hot(one, classes).double() for one in (labels, wrong))
    shares = held_out.row_weights.double()[:, None] / held_out.row_weights.sum()
    targets = shares * right.lerp(doubt, 1 / (count + 2))

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = torch.tensordot(torch.from_numpy(scaled), logits, 1).log_softmax(1)
        gradient = torch.tensordot(logits, shares * log_p.exp() - targets, 2)
        return -float((targets * log_p).sum()), gradient.numpy()

    least = (floors * spreads).clamp(min=MIN_ALONE if parts == 1 else 0)
    bounds = Bounds(least.numpy(), (limits * spreads).numpy())
    # SciPy's idle threads would spin on the cores that PyTorch's need, at every step.
    with _scipys_threads().limit(limits=1):
        found = minimize(loss_and_gradient, np.full(parts, 1 / parts), jac=True, bounds=bounds)
    return (torch.from_numpy(found.x) / spreads).float()


@cache
def _scipys_threads() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
