"""From a training set to a head.

All classes count alike, however many pictures they have. One that has none gets logits of zero.
docs/methods.md says how the constants were set.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from .head import Head

PROBE_STRENGTH = 30.0  # scikit-learn's C, for centred features of unit mean square length.
# With one picture a class there is no spread to measure: a guess stands in, worth this many.
GUESSED_PICTURES, GUESSED_SHARE_WITHIN_CLASSES = 4, 0.5
MIN_BETWEEN = 0.1  # Of the variance within classes: the least that is assumed between them.
MIN_VARIANCE = 1e-6


@dataclass(frozen=True)
class TrainingSet:
    """Unit features, on the CPU."""

    features: Tensor  # [N, D]
    targets: Tensor  # bool [N, C]
    unlabelled: Tensor  # [M, D]
    # Each is [N], and numbers the pictures.
    groups: Tensor  # Copies, or frames of one film. They tell no more than one picture does.
    blocks: Tensor  # What is held out together: the groups, joined by those that the user gave.

    @classmethod
    def of(
        cls, features: Tensor, labels: Tensor, classes: int, groups: Tensor | None = None
    ) -> Self:
        """From one label a picture [N], which is below zero where there is none."""
        known = labels >= 0
        groups = (torch.arange(len(labels)) if groups is None else groups)[known]
        targets = labels[known, None] == torch.arange(classes)
        return cls(features[known], targets, features[~known], groups, groups)

    @property
    def classes(self) -> int:
        return self.targets.shape[1]

    @cached_property
    def labels(self) -> Tensor:
        """[N], for a learner that takes one label a picture."""
        return self.targets.byte().argmax(1)

    @cached_property
    def cells(self) -> Tensor:
        """[N]: the same number, from 0, for pictures of one group and one class."""
        return (self.groups * self.classes + self.labels).unique(return_inverse=True)[1]

    @cached_property
    def shares(self) -> Tensor:
        """[N]: the pictures of a cell count as one together."""
        return 1 / self.cells.bincount()[self.cells]

    @cached_property
    def sizes(self) -> Tensor:
        """[C]: how many groups each class has."""
        return self.labels.bincount(self.shares, self.classes).round().long()

    def rows(self, which: Tensor) -> Self:
        per_picture = "features", "targets", "groups", "blocks"
        return replace(self, **{name: getattr(self, name)[which] for name in per_picture})


Learner = Callable[[TrainingSet], Head]


def gaussian(training: TrainingSet) -> Head:
    """How much likelier a picture is under a class's Gaussian than under one at the centre.

    They share a covariance, drawn towards a sphere by D pictures. A class's mean is drawn towards
    the centre as far as its few pictures leave it in doubt. So its own pictures score as far above
    zero as others score below, whatever its size, and it is not drowned by larger classes.
    """
    features, sizes, width = training.features, training.sizes, training.features.shape[1]
    labels, pictured = training.labels, sizes > 0
    counts = labels.bincount(minlength=len(sizes)).clamp(min=1)
    means = sums_by(features, labels, len(sizes)) / counts[:, None]
    # A class tells as much of the spread as its groups do, however many copies each has.
    residuals = (features - means[labels]) * (sizes / counts).sqrt()[labels, None]
    freedom = int(sizes.sum() - pictured.sum())
    guess = GUESSED_PICTURES * GUESSED_SHARE_WITHIN_CLASSES * _total_variance(features)
    within = (residuals.square().sum() + guess) / (freedom + GUESSED_PICTURES)
    between = _total_variance(means[pictured]) - within * (1 / sizes[pictured]).mean()
    trust = sizes / (sizes + within / between.clamp(min=MIN_BETWEEN * within))
    centre = trust @ means / trust.sum()
    offsets = trust[:, None] * (means - centre)
    weight = _solve_with_scatter(residuals, within, offsets) * (freedom + width) / width
    return Head.linear(weight, -(weight * (offsets / 2 + centre)).sum(1))


def _solve_with_scatter(residuals: Tensor, ridge: Tensor, rows: Tensor) -> Tensor:
    """rows [C, D] times the inverse of (R'R + ridge), through the smaller of R's two sides."""
    count, width = residuals.shape
    if count >= width:
        return torch.linalg.solve(
            residuals.T @ residuals + ridge * torch.eye(width), rows.T
        ).T.contiguous()
    gram = residuals @ residuals.T + ridge * torch.eye(count)
    return (rows - torch.linalg.solve(gram, residuals @ rows.T).T @ residuals) / ridge


def probe(training: TrainingSet) -> Head:
    """Logistic regression, whose strength does not depend on how far apart the features lie."""
    length = _total_variance(training.features).sqrt()
    settings = {"C": PROBE_STRENGTH, "class_weight": "balanced", "max_iter": 200}
    head = logistic_regression(
        training.features / length, training.labels, training.classes, settings
    )
    return Head.linear(head.weight / length, head.bias)


def votes(training: TrainingSet) -> Head:
    """Tip-Adapter's cache: each picture votes for its class, by its nearness."""
    features, labels = training.features, training.labels
    nothing = features.new_zeros(training.classes, features.shape[1])
    return Head(nothing, nothing[:, 0], features, labels, 1 / labels.bincount()[labels])


def logistic_regression(
    features: Tensor, labels: Tensor, classes: int, *stages: dict[str, Any]
) -> Head:
    """On [N, D] and [N]. Each stage changes scikit-learn's settings, and goes on from the last."""
    from sklearn.linear_model import LogisticRegression  # It takes a second to import.

    weight, bias = features.new_zeros(classes, features.shape[1]), features.new_zeros(classes)
    if len(present := labels.unique()) < 2:
        return Head.linear(weight, bias)
    centre = features.mean(0)  # Taking it out changes only the bias, and saves most iterations.
    model = LogisticRegression(warm_start=True)
    for settings in stages:
        with warnings.catch_warnings(action="ignore"):  # Of many classes, or of the last digit.
            model.set_params(**settings).fit((features - centre).numpy(), labels.numpy())
    rows = torch.from_numpy(model.coef_).to(features)
    offsets = torch.from_numpy(model.intercept_).to(features) - rows @ centre
    if len(present) == 2:  # It keeps one row, the second class's against the first's.
        rows, offsets = (torch.cat([-part, part]) / 2 for part in (rows, offsets))
    weight[present], bias[present] = rows, offsets
    return Head.linear(weight, bias)


def sums_by(features: Tensor, keys: Tensor, count: int) -> Tensor:
    """Of [N, D] by their keys [N], which are below `count`: [count, D]."""
    return features.new_zeros(count, features.shape[1]).index_add(0, keys, features)


def _total_variance(features: Tensor) -> Tensor:
    """The mean square distance from the centre."""
    return features.var(0, correction=int(len(features) > 1)).sum().clamp(min=MIN_VARIANCE)
