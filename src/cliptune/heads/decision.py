"""The one rule from a classifier's scores to its answers: the prior, thresholds and rejection.

The rule only moves the scores. An answer is then the task's answer to the logits, or "unknown"
below one familiarity. So whatever reads the scores, an export too, heeds all of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .task import FALSE_ALARMS, Goal, Task

PRIOR_ROUNDS = 100
DOUBT_OF_POOL = 0.25  # In standard deviations of an even share's count, added to each class.
FAR_BELOW = 2.0  # In standard deviations of a class's familiarity.
ROUNDING = 1e-4  # Of a margin.
MAX_ROUNDS = 20  # Of setting thresholds in turn, where each moves the others.


class HeldOut(NamedTuple):
    """What a classifier said of n labelled pictures, a fair sample, without learning from them."""

    logits: Tensor  # [n, C], calibrated
    unbiased_logits: Tensor  # The same, where the label had no part in the choice either.
    familiarity: Tensor  # [n]
    targets: Tensor  # bool [n, C]
    groups: Tensor  # [n], as a `TrainingSet` has them
    blocks: Tensor


@dataclass(frozen=True)
class Decision:
    task: Task
    shares: Tensor | None = None  # The prior [C]; None if it is even.
    offsets: Tensor | None = None  # [C], of the prior and the thresholds together
    unknown_below: float = -math.inf
    # [C]: a class whose recall was promised is answered down to this familiarity instead.
    floors: Tensor | None = None

    @classmethod
    def of_prior(cls, task: Task, shares: Tensor | None) -> Self:
        return cls(task, shares, None if shares is None else (len(shares) * shares).log())

    def __call__(self, logits: Tensor, familiarity: Tensor) -> tuple[Tensor, Tensor]:
        """Calibrated [N, C] and [N] -> those that decide."""
        logits = logits if self.offsets is None else logits + self.offsets
        if self.floors is None:
            return logits, familiarity
        is_spared = (self.task.answers(logits) & (familiarity[:, None] >= self.floors)).any(1)
        return logits, familiarity.clamp(min=self.unknown_below).where(is_spared, familiarity)

    def answers(self, logits: Tensor, familiarity: Tensor) -> tuple[Tensor, Tensor]:
        """As bool: the classes [N, C], of which an unknown picture has none, and who is known."""
        logits, familiarity = self(logits, familiarity)
        is_known = familiarity >= self.unknown_below
        return self.task.answers(logits) & is_known[:, None], is_known

    def weights(self, targets: Tensor) -> Tensor:
        """[N], of mean 1, by which the classes are as common as the prior says."""
        if self.shares is None:
            return torch.ones(len(targets))
        weights = targets.float() @ (self.shares / targets.sum(0).clamp(min=1))
        return weights / weights.mean()

    def meeting(self, goals: Sequence[Goal], held_out: HeldOut) -> Self:
        """With the thresholds at which the whole rule only just meets the goals, if it can."""
        logits, _, familiarity, targets, *_ = held_out
        floors, misses = torch.full([targets.shape[1]], math.inf), {}
        for measure, label, value in goals:
            if measure == "recall":
                floors[label], misses[label] = self._floor(familiarity[targets[:, label]], value)
        offsets = torch.zeros(len(floors)) if self.offsets is None else self.offsets.clone()
        weights = self.weights(targets)
        for _ in range(MAX_ROUNDS):
            before = offsets.clone()
            for measure, label, value in goals:
                rows = familiarity >= floors[label].clamp(max=self.unknown_below)
                rows |= ~targets[rows, label].any()
                margins, own = (
                    self.task.margins(logits[rows] + offsets, label),
                    targets[rows, label],
                )
                if measure == FALSE_ALARMS:  # Exactly there, as it is what the user would pay.
                    allowed = self._floor(familiarity[targets[:, label]], 1 - value)[1]
                    offsets[label] -= margins[own].kthvalue(allowed).values - ROUNDING
                    continue
                if measure == "recall":
                    lowest = margins[own].sort().values[misses[label] - 1]
                else:
                    lowest = _lowest_for_precision(margins, own, weights[rows], value)
                offsets[label] -= _threshold_below(lowest, margins, own)
            if torch.allclose(offsets, before, atol=1e-3):
                break
        is_sparing = bool(misses) and self.unknown_below > -math.inf
        return replace(self, offsets=offsets, floors=floors if is_sparing else None)

    def _floor(self, familiarity: Tensor, recall: float) -> tuple[float, int]:
        """A new picture of a class falls below the k-th lowest of n with probability k / (n + 1).

        Rejection may take up to half of that k. If that is none, it still takes what lies far below
        all n. Returns its floor, and the rest of k for the threshold.
        """
        allowed = max(int((len(familiarity) + 1) * (1 - recall) + 1e-9), 1)
        if self.unknown_below == -math.inf:
            return -math.inf, allowed
        taken = min(allowed // 2, int((familiarity < self.unknown_below).sum()) + 1)
        floor = familiarity.sort().values[max(taken - 1, 0)]
        if not taken:
            floor -= FAR_BELOW * familiarity.std() if len(familiarity) > 1 else math.inf
        return min(float(floor), self.unknown_below), allowed - taken


def estimate_prior(logits: Tensor) -> Tensor:
    """The classes' shares [C] among pictures whose logits [N, C] take them to be even.

    This is the EM of Saerens et al. Left to itself it would drop a class that is often in doubt.
    """
    pictures, classes = logits.shape
    shares = torch.full([classes], 1 / classes)
    doubt = 1 + DOUBT_OF_POOL * math.sqrt(pictures / classes)
    for _ in range(PRIOR_ROUNDS):
        counts = (logits + shares.log()).softmax(1).sum(0) + doubt
        shares = counts / counts.sum()
    return shares


def _lowest_for_precision(
    margins: Tensor, is_of_class: Tensor, weights: Tensor, precision: float
) -> Tensor:
    """The lowest margin that would reach it even if the next answer were wrong."""
    ranked, order = margins.sort(descending=True)
    one_more = weights[~is_of_class].mean().nan_to_num(1)
    reached = (weights * is_of_class)[order].cumsum(0) / (weights[order].cumsum(0) + one_more)
    return ranked[is_of_class[order] & (reached >= min(precision, float(reached.max())) - 1e-6)][-1]


def _threshold_below(margin: Tensor, margins: Tensor, is_of_class: Tensor) -> float:
    """Just above the next picture of another class, as any higher would lose the class's own for
    nothing. It is zero if that gives the same answers.
    """
    others = margins[~is_of_class & (margins < margin)]
    low = float(others.max()) if len(others) else -math.inf
    high = float(margins[margins > low].min())
    if low < 0 < high:
        return 0.0
    return (low + high) / 2 if len(others) else high - 1
