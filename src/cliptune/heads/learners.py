"""From a training set to a head.

All classes count alike, however many pictures they have. One that has none gets logits of zero.
docs/methods.md says how the constants were set.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from .head import Head

PROBE_STRENGTH = 30.0  # scikit-learn's C, for centred features of unit mean square length.
# With one picture a class there is no spread to measure: a guess stands in, worth this many.
GUESSED_PICTURES, GUESSED_SHARE_WITHIN_CLASSES = 4, 0.5
MIN_VARIANCE = 1e-6


@dataclass(frozen=True)
class TrainingSet:
    """Unit features, on the CPU."""

    features: Tensor  # [N, D]
    targets: Tensor  # bool [N, C]
    unlabelled: Tensor  # [M, D]

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int) -> Self:
        """From one label a picture [N], which is below zero where there is none."""
        known = labels >= 0
        return cls(features[known], labels[known, None] == torch.arange(classes), features[~known])

    @property
    def classes(self) -> int:
        return self.targets.shape[1]

    @property
    def labels(self) -> Tensor:
        """[N], for a learner that takes one label a picture."""
        return self.targets.byte().argmax(1)

    def rows(self, which: Tensor) -> Self:
        return replace(self, features=self.features[which], targets=self.targets[which])


Learner = Callable[[TrainingSet], Head]


def gaussian(training: TrainingSet) -> Head:
    """Log-likelihoods under Gaussians of one covariance, drawn towards a sphere by D pictures."""
    features, labels = training.features, training.labels
    means, counts = class_means(features, labels, training.classes)
    centre, width = features.mean(0), features.shape[1]
    residuals, freedom = features - means[labels], len(labels) - int((counts > 0).sum())
    scatter = residuals.T @ residuals
    guess = GUESSED_PICTURES * GUESSED_SHARE_WITHIN_CLASSES * _total_variance(features)
    sphere = (scatter.trace() + guess) / (freedom + GUESSED_PICTURES) * torch.eye(width)
    offsets = (means - centre) * (counts > 0)[:, None]
    weight = torch.linalg.solve((scatter + sphere) / (freedom + width), offsets.T).T.contiguous()
    return Head.linear(weight, -(weight * (offsets / 2 + centre)).sum(1))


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


def no_picture(training: TrainingSet) -> Head:
    """1 for a class that has none. Its weight sets such classes level with the others."""
    nothing = torch.zeros(training.classes, training.features.shape[1])
    return Head.linear(nothing, (~training.targets.any(0)).float())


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


def class_means(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """[C, D], zero for a class with no picture; and the counts [C]."""
    counts = labels.bincount(minlength=classes)
    sums = features.new_zeros(classes, features.shape[1]).index_add(0, labels, features)
    return sums / counts.clamp(min=1)[:, None], counts


def _total_variance(features: Tensor) -> Tensor:
    """The mean square distance from the centre."""
    return features.var(0, correction=int(len(features) > 1)).sum().clamp(min=MIN_VARIANCE)
