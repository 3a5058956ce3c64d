"""What is measured on a run's predictions. Rates are in percent."""

import logging
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Any, NamedTuple

import numpy as np

logger = logging.getLogger(__name__)

CALIBRATION_BINS = 20
Z_95 = NormalDist().inv_cdf(0.975)
# Shifted labels can score a point or so above chance, as a few classes keep their place.
NEAR_CHANCE_POINTS = 2.0
# Among few classes, luck alone moves a score by more points than that.
NEAR_CHANCE_SHARE = 0.2


class Calibration(NamedTuple):
    """For each confidence bin that is not empty: its share of the images, and two means."""

    share: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def expected_error(self) -> float:
        return 100 * float(self.share @ np.abs(self.accuracy - self.confidence))


def classification_metrics(
    labels: np.ndarray,
    predictions: np.ndarray,
    confidences: np.ndarray,
    label_ranks: np.ndarray,
    classnames: Sequence[str],
) -> dict[str, Any]:
    """A run's metrics, ready for JSON. Arrays are [images]; rank 0: the true class came first."""
    from sklearn.metrics import f1_score  # A second to import, which a report need not wait for.

    hits = labels == predictions
    # As in Dassl, a class with no test image is left out of the F1 average.
    present = np.unique(labels).tolist()
    return {
        **(overall := _score(hits)),
        "error_rate": 100 - overall["accuracy"],
        "top5_accuracy": 100 * float(np.mean(label_ranks < 5)),
        "macro_f1": 100 * float(f1_score(labels, predictions, labels=present, average="macro")),
        "ece": calibration(hits, confidences).expected_error,
        "per_class": [
            {"label": label, "name": classnames[label], **_score(hits[labels == label])}
            for label in present
        ],
    }


def label_set_metrics(
    targets: np.ndarray, logits: np.ndarray, classnames: Sequence[str]
) -> dict[str, Any]:
    """For [images, classes]. An image is right if just its own classes have logits above zero."""
    from scipy.special import expit

    answers, each = logits > 0, average_precisions(targets, logits)
    hits = (answers == targets).all(1)
    per_class = [
        {"label": label, "name": classnames[label], **_score(answers[targets[:, label], label])}
        | {"answered": int(answers[:, label].sum()), "average_precision": each[label]}
        for label in each
    ]
    return {
        **_score(hits),
        "mean_average_precision": fmean(each.values()) if each else None,
        "ece": calibration(hits, expit(np.abs(logits)).prod(1)).expected_error,
        "per_class": per_class,
    }


def average_precisions(targets: np.ndarray, logits: np.ndarray) -> dict[int, float]:
    """For [images, classes]: of each class that some image has."""
    from sklearn.metrics import average_precision_score

    return {
        label: 100 * float(average_precision_score(targets[:, label], logits[:, label]))
        for label in np.flatnonzero(targets.any(0)).tolist()
    }


def group_metrics(
    labels: np.ndarray, predictions: np.ndarray, groups: Sequence[str]
) -> dict[str, Any]:
    """Accuracy within each group. Images whose group is "" belong to none."""
    hits, membership = labels == predictions, np.array(groups)
    per_group = {name: _score(hits[membership == name]) for name in dict.fromkeys(groups) if name}
    if not per_group:
        return {}
    accuracies = [score["accuracy"] for score in per_group.values()]
    return {
        "per_group": per_group,
        "worst_group_accuracy": min(accuracies),
        "mean_group_accuracy": fmean(accuracies),
    }


def accuracy_interval(correct: float, total: float) -> tuple[float, float]:
    """Wilson's 95% score interval, which stays sound at 0%, at 100% and on few images."""
    # scipy's takes whole counts only, and a mean over seeds is not one.
    z = Z_95
    centre = (correct + z**2 / 2) / (total + z**2)
    radius = z * (correct * (total - correct) / total + z**2 / 4) ** 0.5 / (total + z**2)
    return 100 * max(centre - radius, 0.0), 100 * min(centre + radius, 1.0)


def calibration(hits: np.ndarray, confidences: np.ndarray) -> Calibration:
    """Sorts [images] top probabilities into equal bins, each holding its upper edge."""
    inner_edges = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
    bins = np.searchsorted(inner_edges, confidences)
    images = np.bincount(bins)
    used = images > 0
    return Calibration(
        share=images[used] / len(hits),
        confidence=np.bincount(bins, confidences)[used] / images[used],
        accuracy=np.bincount(bins, hits)[used] / images[used],
    )


def _score(hits: np.ndarray) -> dict[str, Any]:
    correct, total = int(hits.sum()), len(hits)
    return {
        "accuracy": 100 * correct / total,
        "correct": correct,
        "total": total,
        "accuracy_ci95": list(accuracy_interval(correct, total)),
    }


def warn_if_near_chance(accuracy: float, lower_bound: float, num_classes: int) -> None:
    chance = 100 / num_classes
    margin = max(NEAR_CHANCE_POINTS, NEAR_CHANCE_SHARE * chance)
    if accuracy <= chance + margin and lower_bound < chance + NEAR_CHANCE_POINTS:
        logger.warning(
            "An accuracy of %.1f%% is %s chance (%.1f%% for %d classes). Check that the class "
            "names go with the images, and that the weights are the ones you meant.",
            accuracy,
            "below" if accuracy < chance - margin else "near",
            chance,
            num_classes,
        )
