"""From unit features [N, D] and labels [N] to a head for C classes.

All classes count alike, however many pictures they have. One that has none gets logits of zero.
docs/methods.md says how the constants were set.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from .head import Head

Learner = Callable[[Tensor, Tensor, int], Head]

PROBE_STRENGTH = 30.0  # scikit-learn's C, for centred features of unit mean square length.
# With one picture a class there is no spread to measure: a guess stands in, worth this many.
GUESSED_PICTURES, GUESSED_SHARE_WITHIN_CLASSES = 4, 0.5
LEAST_SPREAD = 1e-6


def class_means(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """[C, D], zero for a class with no picture; and the counts [C]."""
    counts = labels.bincount(minlength=classes)
    sums = features.new_zeros(classes, features.shape[1]).index_add(0, labels, features)
    return sums / counts.clamp(min=1)[:, None], counts


def gaussian(features: Tensor, labels: Tensor, classes: int) -> Head:
    """Log-likelihoods under Gaussians of one covariance, drawn towards a sphere by D pictures."""
    means, counts = class_means(features, labels, classes)
    centre, width = features.mean(0), features.shape[1]
    residuals, freedom = features - means[labels], len(labels) - int((counts > 0).sum())
    scatter = residuals.T @ residuals
    guess = GUESSED_PICTURES * GUESSED_SHARE_WITHIN_CLASSES * _spread(features)
    sphere = (scatter.trace() + guess) / (freedom + GUESSED_PICTURES) * torch.eye(width)
    offsets = (means - centre) * (counts > 0)[:, None]
    weight = torch.linalg.solve((scatter + sphere) / (freedom + width), offsets.T).T.contiguous()
    return Head.linear(weight, -(weight * (offsets / 2 + centre)).sum(1))


def probe(features: Tensor, labels: Tensor, classes: int) -> Head:
    """Logistic regression."""
    from sklearn.linear_model import LogisticRegression  # It takes a second to import.

    weight, bias = features.new_zeros(classes, features.shape[1]), features.new_zeros(classes)
    if len(present := labels.unique()) > 1:
        centre, length = features.mean(0), _spread(features).sqrt()
        model = LogisticRegression(C=PROBE_STRENGTH, class_weight="balanced", max_iter=200)
        with warnings.catch_warnings(
            action="ignore"
        ):  # Of many classes, or a last digit unsettled.
            model.fit(((features - centre) / length).numpy(), labels.numpy())
        rows = torch.from_numpy(model.coef_).float() / length
        offsets = torch.from_numpy(model.intercept_).float() - rows @ centre
        if len(present) == 2:  # It keeps one row, the second class's against the first's.
            rows, offsets = (torch.cat([-part, part]) / 2 for part in (rows, offsets))
        weight[present], bias[present] = rows, offsets
    return Head.linear(weight, bias)


def votes(features: Tensor, labels: Tensor, classes: int) -> Head:
    """Tip-Adapter's cache: each picture votes for its class, by its nearness."""
    nothing = features.new_zeros(classes, features.shape[1])
    shares = 1 / labels.bincount()[labels]
    return Head(nothing, nothing[:, 0], features, labels, shares)


def no_picture(features: Tensor, labels: Tensor, classes: int) -> Head:
    """1 for a class that has none. Its weight sets such classes level with the others."""
    has_none = labels.bincount(minlength=classes) == 0
    return Head.linear(features.new_zeros(classes, features.shape[1]), has_none.float())


def _spread(features: Tensor) -> Tensor:
    """The mean square distance from the centre."""
    return features.var(0, correction=int(len(features) > 1)).sum().clamp(min=LEAST_SPREAD)
