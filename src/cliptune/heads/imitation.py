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
        known = ((familiarity - decision.unknown_below) / (familiarity.std() + 1e-9)).tanh()
        targets = torch.column_stack([task.centred(logits), known])
        self._mean = targets.mean(0)
        kernel = self._kernel(features)
        kernel.diagonal().add_(NOISE)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        self._duals = self._inverse @ (targets - self._mean)

        spreads = self._inverse.diagonal().rsqrt()
        held_out = targets - self._duals * spreads[:, None].square()
        own, own_known = held_out[:, :-1], held_out[:, -1]
        differs = task.answers(own) != (answers := task.answers(logits))
        errors = (targets[:, :-1] - own).norm(dim=1) / spreads
        self._usual_error = errors.square().mean().sqrt().clamp(min=1e-9)
        self._widest = spreads.quantile(1 - UNFAMILIAR_SHARE)
        self._of_lead = _Risk(task.leads(own) / spreads, differs.any(1))
        self._of_known = None
        if decision.unknown_below > -math.inf:
            self._of_known = _Risk(own_known / spreads, known < 0)
        self._least_margins = dict.fromkeys(promised, math.inf)
        for label in (one for one in promised if answers[:, one].sum() >= MIN_PROMISED):
            leads = task.margins(own, label).abs().where(differs[:, label], task.leads(own))
            worst = (leads / spreads * differs.any(1)).max()
            self._least_margins[label] = PROMISED_CAUTION * float(worst)

    def __call__(self, features: Tensor, caution: float = 1.0) -> Guesses:
        """It takes its errors to be `caution` times as large as the held-out ones."""
        task, (logits, known, spreads) = self._task, self._regress(features)
        is_unfamiliar, spreads = spreads > self._widest, caution * spreads
        risks = self._of_lead(task.leads(logits) / spreads)
        if self._of_known is not None:
            risks += self._of_known(known / spreads)
        is_barred = is_unfamiliar | (risks > MAX_RISK)
        for label, least in self._least_margins.items():
            is_barred |= task.margins(logits, label).abs() / spreads <= least
        return Guesses(logits, risks.masked_fill(is_barred, math.inf), is_unfamiliar)

    def errors(self, features: Tensor, logits: Tensor) -> Tensor:
        """[N]: how far off it is, where the held-out pictures' root mean square is 1."""
        ours, _, spreads = self._regress(features)
        return (self._task.centred(logits) - ours).norm(dim=1) / spreads / self._usual_error

    def _regress(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits; a score that is above zero for a known picture; and the spreads."""
        kernel = self._kernel(features)
        guessed = kernel @ self._duals + self._mean
        variances = 1 + NOISE - (kernel @ self._inverse * kernel).sum(1)
        return guessed[:, :-1], guessed[:, -1], variances.clamp(min=NOISE).sqrt()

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
