"""Guesses a classifier's answers from a small network's features, with the risk of each guess.

It is a Gaussian process. Its held-out guesses have a closed form, and its spread grows for a
picture that is unlike those it has learned from, as a regression's own doubt does not.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .decision import Decision
from .distillation import whitening

NOISE = 0.02  # Of the kernel's variance.
TEMPERATURE = 2.0  # Softened probabilities are learned better than logits, near a boundary.
UNFAMILIAR_SHARE = 0.01  # Of the held-out pictures.
MAX_RISK = 0.2  # Of any one guess.
# The curves that may tell the risk of a lead: [K] of each. A power below 1 allows for surprises.
STEEPNESSES, POWERS = torch.cartesian_prod(
    torch.logspace(-1, 3, 100), torch.tensor([0.6, 0.8, 1])
).T
# For a class with a promised recall or precision: the pictures of it that must have been seen,
# and how far beyond the worst held-out mistake a guess must lie.
MIN_PROMISED, PROMISED_CAUTION = 50, 1.5


class Guesses(NamedTuple):
    logits: Tensor  # [N, C]
    risks: Tensor  # [N]: the chance of another answer; infinite where it must not answer.
    is_unfamiliar: Tensor  # bool [N]


class Imitation:
    """From features [N, D], and the logits [N, C] and familiarity [N] that the classifier decided
    on. It never guesses "unknown". `promised` are the classes that have a goal.
    """

    def __init__(
        self,
        decision: Decision,
        promised: Sequence[int],
        features: Tensor,
        logits: Tensor,
        familiarity: Tensor,
    ) -> None:
        self._task = task = decision.task
        self._centre, self._scales = whitening(features)
        self._points = (features - self._centre) * self._scales
        # The first two are moved so that a task reads them as it does logits.
        soft = task.probabilities(logits / TEMPERATURE) - 0.5
        known = ((familiarity - decision.unknown_below) / (familiarity.std() + 1e-9)).tanh()
        targets = torch.column_stack([soft, known, task.centred(logits)])
        self._mean, self._widths = targets.mean(0), [soft.shape[1], 1, soft.shape[1]]
        kernel = self._kernel(features)
        kernel.diagonal().add_(NOISE)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        self._duals = self._inverse @ (targets - self._mean)

        spreads = self._inverse.diagonal().rsqrt()
        held_out = targets - self._duals * spreads[:, None].square()
        own, own_known, _ = held_out.split(self._widths, 1)
        differs = task.answers(own) != (answers := task.answers(logits))
        self._widest = spreads.quantile(1 - UNFAMILIAR_SHARE)
        self._of_lead = _Risk(task.sureness(own) / spreads, differs.any(1))
        self._of_known = None
        if decision.unknown_below > -math.inf:
            self._of_known = _Risk(own_known[:, 0] / spreads, known < 0)
        self._least_margins = {
            label: PROMISED_CAUTION
            * float((task.margins(own, label).abs() / spreads * differs[:, label]).max())
            if answers[:, label].sum() >= MIN_PROMISED
            else math.inf
            for label in promised
        }

    def __call__(self, features: Tensor) -> Guesses:
        task, kernel = self._task, self._kernel(features)
        soft, known, logits = (kernel @ self._duals + self._mean).split(self._widths, 1)
        spreads = (1 + NOISE - (kernel @ self._inverse * kernel).sum(1)).clamp(min=NOISE).sqrt()
        risks = self._of_lead(task.sureness(soft) / spreads)
        if self._of_known is not None:
            risks += self._of_known(known[:, 0] / spreads)
        is_unfamiliar = spreads > self._widest
        is_barred = is_unfamiliar | (risks > MAX_RISK)
        is_barred |= (task.answers(soft) != task.answers(logits)).any(1)
        for label, least in self._least_margins.items():
            is_barred |= task.margins(soft, label).abs() / spreads <= least
        return Guesses(logits, risks.masked_fill(is_barred, math.inf), is_unfamiliar)

    def _kernel(self, features: Tensor) -> Tensor:
        distances = torch.cdist((features - self._centre) * self._scales, self._points)
        return distances.square_().mul_(-0.5).exp_()


class _Risk:
    """The chance that a guess is mistaken, by its lead: a mean of logistic curves, each weighed by
    how well it tells the held-out mistakes. All of these are [N].
    """

    def __init__(self, leads: Tensor, is_mistaken: Tensor) -> None:
        self._usual = leads.abs().median().clamp(min=1e-9)
        # The narrowest right guess counts too, so that seeing no mistake never means no risk.
        narrowest = leads.masked_fill(is_mistaken, math.inf).argmin()
        signs = 2 * is_mistaken.index_fill(0, narrowest, True) - 1
        self._weights = F.logsigmoid(signs[:, None] * self._log_odds(leads)).sum(0).softmax(0)

    def __call__(self, leads: Tensor) -> Tensor:
        return self._log_odds(leads).sigmoid() @ self._weights

    def _log_odds(self, leads: Tensor) -> Tensor:
        leads = leads[:, None] / self._usual
        return -STEEPNESSES * leads.sign() * leads.abs() ** POWERS


def within_budget(risks: Tensor, mistakes: float) -> Tensor:
    """bool [N]: the most guesses of which no more than so many are expected to be mistaken."""
    ranked, order = risks.sort()
    return (ranked.cumsum(0) <= mistakes)[order.argsort()]
