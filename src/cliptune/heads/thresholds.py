"""Offsets for the logits: for classes that are not equally common, and for errors that cost more.

An answer stays the largest logit, or with several labels every logit above zero. So whatever reads
the logits, an export too, heeds them.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

PRIOR_ROUNDS = 100
DOUBT_OF_POOL = 0.1  # For every ten pictures of a pool, one more is taken to be of any class.
MAX_ROUNDS = 20  # Of setting thresholds in turn, where each moves the others.


class Goal(NamedTuple):
    measure: Literal["recall", "precision"]
    label: int
    value: float  # From 0 to 1.


def estimate_prior(logits: Tensor) -> Tensor:
    """The classes' shares [C] among pictures whose logits [N, C] take them to be even.

    This is the EM of Saerens et al. Left to itself it would drop a class that is often in doubt.
    """
    pictures, classes = logits.shape
    shares, doubt = torch.full([classes], 1 / classes), 1 + DOUBT_OF_POOL * pictures / classes
    for _ in range(PRIOR_ROUNDS):
        counts = (logits + shares.log()).softmax(1).sum(0) + doubt
        shares = counts / counts.sum()
    return shares


def answers_of(logits: Tensor, multi_label: bool) -> Tensor:
    """[N, C] -> bool [N, C]."""
    if multi_label:
        return logits > 0
    return logits.argmax(1, keepdim=True) == torch.arange(logits.shape[1])


def offsets_for(
    goals: Sequence[Goal], logits: Tensor, targets: Tensor, multi_label: bool
) -> Tensor:
    """The offsets [C] with which held-out logits [n, C] only just meet the goals, if they can."""
    offsets = torch.zeros(logits.shape[1])
    for _ in range(MAX_ROUNDS):
        before = offsets.clone()
        for goal in goals:
            margins = _margins(logits + offsets, goal.label, multi_label)
            find = _for_recall if goal.measure == "recall" else _for_precision
            offsets[goal.label] -= find(margins, targets[:, goal.label], goal.value)
        if torch.allclose(offsets, before, atol=1e-3):
            break
    return offsets


def _margins(logits: Tensor, label: int, multi_label: bool) -> Tensor:
    """[n]: above zero where the class is answered."""
    if multi_label:
        return logits[:, label]
    return logits[:, label] - logits.index_fill(1, torch.tensor(label), -math.inf).amax(1)


def _for_recall(margins: Tensor, is_of_class: Tensor, recall: float) -> float:
    """A new picture of the class falls below the k-th lowest of n with probability k / (n + 1)."""
    own = margins[is_of_class].sort().values
    lowest_kept = own[max(int((len(own) + 1) * (1 - recall) + 1e-9), 1) - 1]
    return _threshold_below(lowest_kept, margins, is_of_class)


def _for_precision(margins: Tensor, is_of_class: Tensor, precision: float) -> float:
    """The lowest threshold that would reach it even if the next answer were wrong."""
    ranked, order = margins.sort(descending=True)
    reached = is_of_class[order].cumsum(0) / torch.arange(2, len(order) + 2)
    enough = is_of_class[order] & (reached >= min(precision, float(reached.max())) - 1e-6)
    return _threshold_below(ranked[enough][-1], margins, is_of_class)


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
