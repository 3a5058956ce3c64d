"""A head on a small network's features that gives a teacher's answers, and what that costs."""

from typing import NamedTuple

import torch
from torch import Tensor

from cliptune.report.metrics import Z_95

from .head import Head
from .task import Task
from .training_set import MIN_VARIANCE, VARIANCE_FLOOR

RIDGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # For features of about unit length.
BIAS_VARIANCE = 100.0  # So large that the bias is free.
SHARPENINGS = torch.logspace(-0.5, 1, 46)
MIN_CLASS_SIZE = 20  # A class that is answered less often counts for less: it may be a slip.


class Distilled(NamedTuple):
    head: Head
    held_out: Tensor  # [N, C]: each picture's logits from a head that has not seen its group.


class Loss(NamedTuple):
    points: float  # Of accuracy.
    interval: tuple[float, float]


def whitening(features: Tensor) -> tuple[Tensor, Tensor]:
    """A centre and scales [D] that give the columns of [N, D] about equal variance."""
    variances = features.var(0)
    floored = (variances + VARIANCE_FLOOR * variances.mean()).clamp(min=MIN_VARIANCE)
    return features.mean(0), (len(variances) * floored).rsqrt()


def balancing(answers: Tensor) -> Tensor:
    """Weights [N] of mean 1, by which the classes count alike. `answers` is bool [N, C]."""
    answers = torch.cat([answers, ~answers.any(1, keepdim=True)], 1)
    weights = (answers / answers.sum(0).clamp(min=MIN_CLASS_SIZE).double()).amax(1)
    return weights / weights.mean()


def distil(task: Task, features: Tensor, teacher: Tensor, groups: Tensor) -> Distilled:
    """Ridge regression from features [N, D] to the teacher's logits [N, C].

    The classes count alike, so that a rare one loses less. Leaving out a group [N] has a closed
    form, so every picture is held out at the cost of one fit.
    """
    centre, scales = whitening(features)
    rows = ((features - centre) * scales).double()
    targets = task.centred(teacher).double()
    roots = balancing(task.answers(teacher)).sqrt()[:, None]
    spectrum, basis = torch.linalg.eigh(roots * (rows @ rows.T + BIAS_VARIANCE) * roots.T)
    members = groups.argsort(stable=True).split(groups.bincount().tolist())

    def solve(ridge: float) -> tuple[Tensor, Tensor]:
        inverse = (basis / (spectrum + ridge)) @ basis.T
        duals = inverse @ (roots * targets)
        residuals = duals / inverse.diagonal()[:, None]
        for own in (one for one in members if len(one) > 1):
            residuals[own] = torch.linalg.solve(inverse[own[:, None], own], duals[own])
        return duals, residuals

    duals, residuals = min(map(solve, RIDGES), key=lambda found: float(found[1].square().sum()))
    duals, held_out = roots * duals, (targets - residuals / roots).float()
    head = Head.linear((duals.T @ rows).float(), (BIAS_VARIANCE * duals.sum(0)).float())
    # A regression shrinks its outputs, and its errors call for doubt. One factor weighs the two.
    chances = task.probabilities(teacher)
    factor = min(
        SHARPENINGS.tolist(), key=lambda x: float(task.losses(x * held_out, chances).sum())
    )
    return Distilled(head.after(centre, scales) * factor, held_out * factor)


def expected_loss(
    task: Task, teacher: Tensor, student: Tensor, answers: tuple[Tensor, Tensor], groups: Tensor
) -> Loss:
    """From the two's calibrated logits and answers, all [N, C], for pictures that need no labels.

    Where the two differ, the chance that each is right decides the loss. By the teacher's
    probabilities the student knows nothing of its own, which overstates it. By the mean of their
    logits it knows as much as the teacher, which understates it. The estimate lies midway, and the
    interval covers both, with the luck of which pictures these are and of their true classes.

    It is the larger of the loss on these pictures, and the loss if the classes were equally common.
    """
    theirs, ours = answers
    differs = (theirs != ours).any(1)

    def estimate(truth: Tensor, weights: Tensor) -> tuple[float, float]:
        before, after = (task.chances(truth, own) for own in answers)
        each = (before - after).double()
        mean = (weights * each).mean()
        of_pictures = groups.bincount(weights * (each - mean)).square().sum()
        of_classes = (weights.square() * differs * (before + after - each.square())).sum()
        return 100 * float(mean), 100 * Z_95 * float((of_pictures + of_classes).sqrt()) / len(each)

    def loss(weights: Tensor) -> Loss:
        (low, below), (high, above) = (
            estimate(truth, weights) for truth in ((teacher + student) / 2, teacher)
        )
        return Loss((low + high) / 2, (low - below, high + above))

    return max(map(loss, (torch.ones(len(theirs)), balancing(theirs))))
