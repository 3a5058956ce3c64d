"""Two runs on the same images: what the second fixed, what it broke, and whether that is luck."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

from cliptune.errors import CliptuneError

from .runs import PREDICTIONS_FILE, PredictionRow, read_predictions
from .sheet import grouped
from .wording import some_of

Pair = tuple[PredictionRow, PredictionRow]
# By path and group. A Bongard-HOI image is the query of several tasks, so it has several rows.
Images = dict[tuple[str, str], list[PredictionRow]]


@dataclass(frozen=True)
class Comparison:
    pairs: list[Pair]
    # What was left out, and which classes were taken to be the same.
    notes: Sequence[str] = ()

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
    shared = [image for image in before if image in after]
    # Rows of one image go together by their order, which says nothing once some are missing.
    matched = [
        pair
        for image in shared
        if len(before[image]) == len(after[image])
        for pair in zip(before[image], after[image], strict=True)
    ]
    renamed = _renamed_classes(matched, _classes(before), _classes(after))
    pairs = [(a, b) for a, b in matched if renamed.get(a.label_name, a.label_name) == b.label_name]
    if not pairs:
        raise CliptuneError(
            f"{first} and {second} have no image of the same class in common. A paired "
            "comparison needs two runs on the same dataset, split and classes."
        )
    notes = [*_left_out(before, after, "A"), *_left_out(after, before, "B")]
    if uneven := sum(len(before[image]) != len(after[image]) for image in shared):
        notes.append(f"Left out {uneven:,} images that one run tested more often than the other.")
    if relabelled := len(matched) - len(pairs):
        notes.append(f"Left out {relabelled:,} images whose true class differs between the runs.")
    if renamed:
        changes = [f"{old!r} is {new!r}" for old, new in renamed.items()]
        notes.append(f"Taken as renamed in B, since the images are the same: {some_of(changes)}.")
    return Comparison(pairs, notes)


def _by_image(folder: Path) -> Images:
    if not (folder / PREDICTIONS_FILE).is_file():
        raise CliptuneError(
            f"{folder} holds no {PREDICTIONS_FILE}. Give the folder of one finished run, "
            "such as output/caltech101/CoOp/ViT-B-16/seed1."
        )
    return grouped(read_predictions(folder), lambda row: (row.path, row.group))


def _classes(images: Images) -> set[str]:
    return {row.label_name for rows in images.values() for row in rows}


def _renamed_classes(matched: list[Pair], before: set[str], after: set[str]) -> dict[str, str]:
    """Each name that only the first run has, if one name of the second's has just its images."""
    links = dict.fromkeys((a.label_name, b.label_name) for a, b in matched)
    olds, news = Counter(old for old, _ in links), Counter(new for _, new in links)
    return {
        old: new
        for old, new in links
        if olds[old] == news[new] == 1 and old not in after and new not in before
    }


def _left_out(own: Images, other: Images, run: str) -> Iterator[str]:
    if alone := {image: rows for image, rows in own.items() if image not in other}:
        shared = {image: rows for image, rows in own.items() if image in other}
        lost = sorted(_classes(alone) - _classes(shared))
        whole = f", among them all of {some_of(list(map(repr, lost)))}" if lost else ""
        yield f"Left out {len(alone):,} images that only {run} has{whole}."


def _is_right(row: PredictionRow) -> bool:
    return row.label == row.prediction
