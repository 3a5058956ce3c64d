"""Weighs several sets of held-out logits into one. With a single set, that is its temperature."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

# Three or four weights need no more, and the time stops growing with the pictures.
MOST_LOGITS = 2_000_000
LEAST_ALONE = 0.01  # At zero, logits that are no better than luck would give no answer at all.


@dataclass(frozen=True)
class Evidence:
    """What P parts said of N pictures that they had not learned from."""

    logits: Tensor  # [P, N, C]
    labels: Tensor  # [N]
    row_weights: Tensor  # [N]

    def rows(self, which: Tensor) -> "Evidence":
        return Evidence(self.logits[:, which], self.labels[which], self.row_weights[which])

    def mixed(self, weights: Tensor) -> Tensor:
        """[P] -> [N, C]."""
        return torch.tensordot(weights.to(self.logits), self.logits, 1)

    def log_loss(self, weights: Tensor) -> Tensor:
        losses = F.cross_entropy(self.mixed(weights), self.labels, reduction="none")
        return (losses * self.row_weights).sum() / self.row_weights.sum()


def stack(evidence: Evidence, last_is_signed: bool = False) -> Tensor:
    """The weights [P], none below zero, of the least log loss."""
    from scipy.optimize import minimize

    parts, rows, classes = evidence.logits.shape
    if rows * classes > MOST_LOGITS:
        order = torch.randperm(rows, generator=torch.Generator().manual_seed(0))
        evidence = evidence.rows(order[: MOST_LOGITS // classes + 1])
    evidence = replace(evidence, logits=evidence.logits.double())
    spreads = evidence.logits.std(2).mean(1).clamp(min=1e-9)
    # As in Platt's scaling: that all pictures so far were right does not prove that the next will
    # be. So one more is taken to belong to its likeliest wrong class.
    wrong = evidence.mixed(1 / spreads).scatter(1, evidence.labels[:, None], -torch.inf).argmax(1)
    doubt, share = replace(evidence, labels=wrong), 1 / (len(wrong) + 2)

    @torch.enable_grad()
    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(scaled, requires_grad=True)
        loss = evidence.log_loss(point / spreads).lerp(doubt.log_loss(point / spreads), share)
        return loss.item(), torch.autograd.grad(loss, point)[0].numpy()

    least = LEAST_ALONE if parts == 1 else 0
    bounds = [(least, None)] * (parts - last_is_signed) + [(None, None)] * last_is_signed
    found = minimize(loss_and_gradient, np.full(parts, 1 / parts), jac=True, bounds=bounds)
    return (torch.from_numpy(found.x) / spreads).float()
