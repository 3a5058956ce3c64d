"""Two runs on the same images: what the second fixed, what it broke, and whether that is luck."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

from cliptune.errors import CliptuneError

from .runs import PREDICTIONS_FILE, PredictionRow, read_predictions
from .sheet import grouped


@dataclass(frozen=True)
class Comparison:
    pairs: list[tuple[PredictionRow, PredictionRow]]
    # Images that only one of the runs saw.
    unpaired: int = 0

    @property
    def accuracies(self) -> tuple[float, float]:
        before, after = (sum(map(_is_right, side)) for side in zip(*self.pairs, strict=True))
        return 100 * before / len(self.pairs), 100 * after / len(self.pairs)

    @property
    def fixed(self) -> int:
        return sum(_is_right(after) and not _is_right(before) for before, after in self.pairs)

    @property
    def broken(self) -> int:
        return sum(_is_right(before) and not _is_right(after) for before, after in self.pairs)

    @property
    def gain(self) -> float:
        """In percentage points."""
        return 100 * (self.fixed - self.broken) / len(self.pairs)

    @property
    def gain_interval(self) -> tuple[float, float]:
        """Agresti and Min's 95% interval: Wald's, with half an image added to each outcome."""
        fixed, broken, total = self.fixed + 0.5, self.broken + 0.5, len(self.pairs) + 2
        centre = (fixed - broken) / total
        variance = ((fixed + broken) / total - centre**2) / total
        radius = NormalDist().inv_cdf(0.975) * variance**0.5
        return 100 * max(centre - radius, -1), 100 * min(centre + radius, 1)

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        from scipy.stats import binomtest

        changed = self.fixed + self.broken
        return float(binomtest(self.fixed, changed).pvalue) if changed else 1.0

    def class_gains(self) -> list[tuple[str, float]]:
        """Each class's name and gain, the largest first. Two classes may share a name."""
        classes = grouped(self.pairs, lambda pair: (pair[0].label, pair[0].label_name))
        gains = [(name, Comparison(pairs).gain) for (_, name), pairs in classes.items()]
        return sorted(gains, key=lambda item: -item[1])

    def summary(self) -> dict[str, Any]:
        accuracy_a, accuracy_b = self.accuracies
        return {
            "images": len(self.pairs),
            "accuracy_a": accuracy_a,
            "accuracy_b": accuracy_b,
            "fixed": self.fixed,
            "broken": self.broken,
            "gain": self.gain,
            "gain_ci95": list(self.gain_interval),
            "p_value": self.p_value,
        }

    def by_group(self) -> "dict[str, Comparison]":
        groups = grouped(self.pairs, lambda pair: pair[0].group)
        return {group: Comparison(pairs) for group, pairs in groups.items() if group}


def compare_runs(first: Path, second: Path) -> Comparison:
    before, after = _by_image(first), _by_image(second)
    pairs = [(row, after[image]) for image, row in before.items() if image in after]
    if not pairs:
        raise CliptuneError(
            f"{first} and {second} have no image of the same class in common. A paired "
            "comparison needs two runs on the same dataset, split and classes."
        )
    return Comparison(pairs, unpaired=len(before) + len(after) - 2 * len(pairs))


def _by_image(folder: Path) -> dict[tuple[object, ...], PredictionRow]:
    if not (folder / PREDICTIONS_FILE).is_file():
        raise CliptuneError(
            f"{folder} holds no {PREDICTIONS_FILE}. Give the folder of one finished run, "
            "such as output/caltech101/CoOp/ViT-B-16/seed1."
        )
    rows: dict[tuple[object, ...], PredictionRow] = {}
    # A Bongard-HOI image is the query of several tasks, so its path repeats.
    occurrences: Counter[tuple[str, str, str]] = Counter()
    for row in read_predictions(folder):
        image = (row.path, row.label_name, row.group)
        rows[*image, occurrences[image]] = row
        occurrences[image] += 1
    return rows


def _is_right(row: PredictionRow) -> bool:
    return row.label == row.prediction
