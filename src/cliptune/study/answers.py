"""A run's answers as arrays, and what can be said of two runs' on the same images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from cliptune.errors import CliptuneError
from cliptune.report.metrics import accuracy_interval
from cliptune.report.paired import Comparison
from cliptune.report.runs import PredictionRow, read_predictions

RESAMPLES = 1000
POWER = 0.8
FEWEST_TO_RESAMPLE = 10  # A bootstrap of fewer images gives an interval that is far too narrow.


class NoSharedImages(CliptuneError):
    """Each run draws its --max-samples from its own list, which training may have shortened."""


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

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


@dataclass(frozen=True)
class Answers:
    rows: Sequence[PredictionRow]

    @classmethod
    def of_run(cls, folder: Path) -> Self:
        return cls(read_predictions(folder))

    def column(self, name: str) -> np.ndarray:
        return np.array([getattr(row, name) for row in self.rows])

    @property
    def hits(self) -> np.ndarray:
        return self.column("prediction") == self.column("label")

    @property
    def accuracy(self) -> Estimate:
        return rate(self.hits)

    def where(self, chosen: np.ndarray) -> "Answers":
        return Answers([row for row, kept in zip(self.rows, chosen, strict=True) if kept])


def on_shared_images(*runs: Answers) -> list[Answers]:
    """A method that learns tests on fewer of a folder's pictures than one that does not."""
    by_path = [{row.path: row for row in run.rows} for run in runs]
    if not (shared := [path for path in by_path[0] if all(path in one for one in by_path)]):
        raise NoSharedImages("Its runs have no test image in common. Test on more.")
    return [Answers([one[path] for path in shared]) for one in by_path]


def rate(hits: np.ndarray) -> Estimate:
    """In percent."""
    if not len(hits):
        return Estimate(math.nan, math.nan, math.nan)
    return Estimate(100 * float(hits.mean()), *accuracy_interval(int(hits.sum()), len(hits)))


def bootstrap(
    statistic: Callable[[np.ndarray], float], images: int, telling: int | None = None
) -> Estimate:
    """`statistic` takes the indices of some images. Where it is NaN, the draw does not count.

    `telling` is how many of the images bear on it, if not all do.
    """
    if (images if telling is None else telling) < FEWEST_TO_RESAMPLE:
        return Estimate(float(statistic(np.arange(images))), math.nan, math.nan)
    rng = np.random.default_rng(0)
    draws = np.array([statistic(rng.integers(images, size=images)) for _ in range(RESAMPLES)])
    known = draws[~np.isnan(draws)]
    low, high = np.percentile(known, [2.5, 97.5]) if len(known) else (math.nan, math.nan)
    return Estimate(float(statistic(np.arange(images))), float(low), float(high))


def mean_of(per_image: np.ndarray) -> Estimate:
    return bootstrap(
        lambda some: per_image[some].mean(), len(per_image), int(np.count_nonzero(per_image))
    )


@dataclass(frozen=True)
class Difference:
    before: Answers
    after: Answers

    @classmethod
    def between(cls, before: Answers, after: Answers) -> Self:
        return cls(*on_shared_images(before, after))

    @property
    def comparison(self) -> Comparison:
        return Comparison(list(zip(self.before.rows, self.after.rows, strict=True)))

    @property
    def gain(self) -> Estimate:
        return Estimate(self.comparison.gain, *self.comparison.gain_interval)

    @property
    def changed(self) -> np.ndarray:
        return self.before.column("prediction") != self.after.column("prediction")

    @property
    def images_to_tell(self) -> int | None:
        """How many would show a gain of this size four times in five. None if it is zero."""
        both, total = self.comparison, len(self.before.rows)
        gain, discordant = (both.fixed - both.broken) / total, (both.fixed + both.broken) / total
        quantiles = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(POWER)
        return math.ceil(quantiles**2 * (discordant - gain**2) / gain**2) if gain else None

    def in_words(self, name: str, other: str) -> str:
        if not self.changed.any():
            return (
                f"{name} against {other}: no difference, in any of {len(self.changed):,} answers."
            )
        gain = f"{self.gain:+z.1f} points"
        if self.gain.sign:
            return f"{name} is {'better' if self.gain.sign > 0 else 'worse'} than {other}: {gain}."
        needed = self.images_to_tell
        more = f"; about {float(f'{needed:.2g}'):,.0f} images would tell" if needed else ""
        return f"{name} against {other}: cannot tell, at {gain}{more}."
