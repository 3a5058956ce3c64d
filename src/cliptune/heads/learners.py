"""From a training set to a head.

All classes count alike, however many pictures they have. One that has none gets logits of zero.
docs/fitting.md says how the constants were set.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .head import Head, affinity
from .training_set import TrainingSet, sums_by, total_variance

PROBE_STRENGTH = 30.0  # scikit-learn's C, for centred features of unit mean square length.
KERNEL_SHARPNESS, KERNEL_RIDGE = 0.5, 0.05  # ProKeR's beta, for unit variance, and its lambda.
RIDGE, REGRESSION_RIDGE = 0.25, 0.3
# With one picture a class there is no spread to measure: a guess stands in, worth this many.
GUESSED_PICTURES, GUESSED_SHARE_WITHIN_CLASSES = 4, 0.5
MIN_BETWEEN = 0.1  # Of the variance within classes: the least that is assumed between them.


Learner = Callable[[TrainingSet], Head]


def gaussian(training: TrainingSet, ridge: float = RIDGE) -> Head:
    """How much likelier a picture is under a class's Gaussian than under one at the centre.

    They share a covariance, drawn towards a sphere by `ridge` times D pictures. A class's mean is
    drawn towards the centre as far as its few pictures leave it in doubt. So its own pictures score
    as far above zero as others score below, whatever its size, and larger classes do not drown it.
    """
    features, sizes, width = training.features, training.sizes, training.features.shape[1]
    labels, pictured = training.labels, sizes > 0
    counts = labels.bincount(minlength=len(sizes)).clamp(min=1)
    means = sums_by(features, labels, len(sizes)) / counts[:, None]
    # A class tells as much of the spread as its groups do, however many copies each has.
    residuals = (features - means[labels]) * (sizes / counts).sqrt()[labels, None]
    freedom = int(sizes.sum() - pictured.sum())
    guess = GUESSED_PICTURES * GUESSED_SHARE_WITHIN_CLASSES * total_variance(features)
    within = (residuals.square().sum() + guess) / (freedom + GUESSED_PICTURES)
    between = total_variance(means[pictured]) - within * (1 / sizes[pictured]).mean()
    trust = sizes / (sizes + within / between.clamp(min=MIN_BETWEEN * within))
    centre = trust @ means / trust.sum()
    offsets = trust[:, None] * (means - centre)
    weight = _solve_with_scatter(residuals, ridge * within, offsets) * (freedom / width + ridge)
    return Head.linear(weight, -(weight * (offsets / 2 + centre)).sum(1))


def discriminant(means: Tensor, covariance: Tensor) -> Head:
    """The log likelihoods under Gaussians [C, D] that share a covariance, up to a constant."""
    weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance)).T
    return Head.linear(weight, -(weight * means).sum(1) / 2)


def ridge_discriminant(means: Tensor, residuals: Tensor) -> Head:
    """`discriminant` with the empirical Bayes ridge covariance of N residuals [N, D].

    Copies of one picture have no spread, and get the identity.
    """
    residuals, width = residuals - residuals.mean(0), means.shape[1]
    ridge = residuals.square().sum() / max(len(residuals) - 1, 1)
    weight = width * _solve_with_scatter(residuals, ridge, means) if ridge > 1e-6 else means
    return Head.linear(weight, -(weight * means).sum(1) / 2)


def _solve_with_scatter(residuals: Tensor, ridge: Tensor, rows: Tensor) -> Tensor:
    """rows [C, D] times the inverse of (R'R + ridge), through the smaller of R's two sides."""
    count, width = residuals.shape
    gram = residuals.T @ residuals if count >= width else residuals @ residuals.T
    gram.diagonal().add_(ridge)
    if count >= width:
        return torch.linalg.solve(gram, rows.T).T.contiguous()
    return (rows - torch.linalg.solve(gram, residuals @ rows.T).T @ residuals) / ridge


def ridge(
    features: Tensor, targets: Tensor, strength: Tensor, weights: Tensor | None = None
) -> Head:
    """From [N, D] to about the targets [N, C]. The rows may have `weights` [N]."""
    shares = (torch.ones(len(features)) if weights is None else weights)[:, None]
    centre, usual = ((shares * one).sum(0) / shares.sum() for one in (features, targets))
    offsets = (features - centre) * shares.sqrt()
    weight = _solve_with_scatter(offsets, strength, ((targets - usual) * shares.sqrt()).T @ offsets)
    return Head.linear(weight, usual - weight @ centre)


def ridge_regression(training: TrainingSet) -> Head:
    """For several labels a picture: near 1 for the classes that it has, and near 0 for others."""
    features, shares = training.features, 1 / training.groups.bincount()[training.groups]
    strength = REGRESSION_RIDGE * total_variance(features)
    return ridge(features, training.targets.float(), strength, shares)


def probe(training: TrainingSet) -> Head:
    """Logistic regression, whose strength does not depend on how far apart the features lie."""
    length = total_variance(training.features).sqrt()
    settings = {"C": PROBE_STRENGTH, "class_weight": "balanced", "max_iter": 200}
    head = logistic_regression(
        training.features / length, training.labels, training.classes, settings
    )
    return Head.linear(head.weight / length, head.bias)


def kernel_ridge(training: TrainingSet, text: Tensor) -> Head:
    """ProKeR: the cosines with the names' unit features [C, D], and a kernel ridge regression on
    what those get wrong. Its width follows the features' spread.
    """
    keys, by_names = training.features, Head.linear(text)
    sharpness = KERNEL_SHARPNESS / total_variance(keys)
    crowding = training.sizes[training.labels] / training.shares
    ridge = KERNEL_RIDGE * (crowding / crowding.mean()).diag()
    kernel = affinity((keys @ keys.T).double(), sharpness) + ridge
    values = torch.linalg.solve(kernel, (training.targets.float() - by_names(keys)).double())
    return replace(by_names, keys=keys, key_values=values.float(), sharpness=sharpness)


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
