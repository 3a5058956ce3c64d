"""Figures with their 95% intervals: rates, bootstraps, and paired gains."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cliptune.report.metrics import Z_95, accuracy_interval

RESAMPLES = 1000
POWER = 0.8
MIN_TO_RESAMPLE = 10  # A bootstrap of fewer images gives an interval that is far too narrow.


class Estimate(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def sign(self) -> int:
        """0 if the interval holds zero, or there is none."""
        return (self.low > 0) - (self.high < 0)

    def __format__(self, form: str) -> str:
        if math.isnan(self.value):
            return "none"
        if math.isnan(self.low):
            return f"{self.value:{form or '.1f'}} (from too few)"
        return "{} ({} to {})".format(*(format(number, form or ".1f") for number in self))


class Gain(NamedTuple):
    """A second run against a first, as counts of the images that both saw."""

    images: int
    right_before: int
    fixed: int
    broken: int

    @property
    def accuracies(self) -> tuple[float, float]:
        right_after = self.right_before + self.fixed - self.broken
        return 100 * self.right_before / self.images, 100 * right_after / self.images

    @property
    def points(self) -> Estimate:
        """Agresti and Min's interval: Wald's, with half an image added to each outcome."""
        fixed, broken, total = self.fixed + 0.5, self.broken + 0.5, self.images + 2
        centre = (fixed - broken) / total
        radius = Z_95 * (((fixed + broken) / total - centre**2) / total) ** 0.5
        gain = 100 * (self.fixed - self.broken) / self.images
        return Estimate(gain, 100 * max(centre - radius, -1), 100 * min(centre + radius, 1))

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        from scipy.stats import binomtest

        changed = self.fixed + self.broken
        return float(binomtest(self.fixed, changed).pvalue) if changed else 1.0

    @property
    def images_to_tell(self) -> int | None:
        """How many would show a gain of this size four times in five. None if it is zero."""
        gain = (self.fixed - self.broken) / self.images
        variance = (self.fixed + self.broken) / self.images - gain**2
        quantiles = Z_95 + NormalDist().inv_cdf(POWER)
        return math.ceil(quantiles**2 * variance / gain**2) if gain else None


def rate(hits: np.ndarray) -> Estimate:
    """In percent."""
    if not len(hits):
        return Estimate(math.nan)
    return Estimate(100 * float(hits.mean()), *accuracy_interval(int(hits.sum()), len(hits)))


def bootstrap(
    statistic: Callable[[np.ndarray], float], images: int, telling: int | None = None
) -> Estimate:
    """`statistic` takes the indices of some images. Where it is NaN, the draw does not count.

    `telling` is how many of the images bear on it, if not all do.
    """
    value = float(statistic(np.arange(images)))
    if (images if telling is None else telling) < MIN_TO_RESAMPLE:
        return Estimate(value)
    rng = np.random.default_rng(0)
    draws = np.array([statistic(rng.integers(images, size=images)) for _ in range(RESAMPLES)])
    known = draws[~np.isnan(draws)]
    return Estimate(value, *np.percentile(known, [2.5, 97.5]).tolist() if len(known) else ())


def mean_of(per_image: np.ndarray) -> Estimate:
    return bootstrap(
        lambda some: per_image[some].mean(), len(per_image), int(np.count_nonzero(per_image))
    )
