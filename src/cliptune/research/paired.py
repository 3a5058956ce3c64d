"""Two runs on the same images: what the second fixed, what it broke, and whether that is luck."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cliptune.errors import CliptuneError, some_of
from cliptune.grouping import Key, grouped
from cliptune.report.metrics import Calibration, calibration
from cliptune.report.runs import (
    PREDICTIONS_FILE,
    RESULTS_FILE,
    PredictionRow,
    read_predictions,
    read_results,
)

from .estimates import Estimate, Gain, rate

Pair = tuple[PredictionRow, PredictionRow]
# By path and group. A Bongard-HOI image is the query of several tasks, so it has several rows.
Images = dict[tuple[str, str], list[PredictionRow]]


class NoSharedImages(CliptuneError):
    """Each run draws its --max-samples from its own list, which training may have shortened."""


@dataclass(frozen=True)
class Answers:
    """A run's predictions, as [images] arrays."""

    rows: Sequence[PredictionRow]

    def column(self, name: str) -> np.ndarray:
        return np.array([getattr(row, name) for row in self.rows])

    @cached_property
    def hits(self) -> np.ndarray:
        return self.column("prediction") == self.column("label")

    @property
    def accuracy(self) -> Estimate:
        return rate(self.hits)

    @property
    def calibration(self) -> Calibration:
        return calibration(self.hits, self.column("confidence"))


@dataclass(frozen=True)
class Comparison:
    """Both have the same images, in the same order."""

    before: Answers
    after: Answers
    # What was left out, and which classes were taken to be the same.
    notes: Sequence[str] = ()

    @classmethod
    def of_pairs(cls, pairs: Sequence[Pair], notes: Sequence[str] = ()) -> "Comparison":
        before, after = zip(*pairs, strict=True)
        return cls(Answers(before), Answers(after), notes)

    @property
    def gain(self) -> Gain:
        before, after = self.before.hits, self.after.hits
        counts = (int(hits.sum()) for hits in (before, after & ~before, before & ~after))
        return Gain(len(before), *counts)

    @property
    def changed(self) -> np.ndarray:
        return self.before.column("prediction") != self.after.column("prediction")

    def by_group(self) -> "dict[str, Comparison]":
        return {group: part for group, part in self._by(lambda row: row.group).items() if group}

    def class_gains(self) -> list[tuple[str, float]]:
        """Each class's name and gain, the largest first. Two classes may share a name."""
        classes = self._by(lambda row: (row.label, row.label_name))
        gains = [(name, part.gain.points.value) for (_, name), part in classes.items()]
        return sorted(gains, key=lambda item: -item[1])

    def in_words(self, name: str, other: str) -> str:
        """`name` is the second run's."""
        points, needed = self.gain.points, self.gain.images_to_tell
        if not self.changed.any():
            return f"{name} against {other}: no difference, in any of {self.gain.images:,} answers."
        if points.sign:
            verdict = "better" if points.sign > 0 else "worse"
            return f"{name} is {verdict} than {other}: {points:+z.1f} points."
        more = f"; about {float(f'{needed:.2g}'):,.0f} images would tell" if needed else ""
        return f"{name} against {other}: cannot tell, at {points:+z.1f} points{more}."

    def _by(self, key: Callable[[PredictionRow], Key]) -> "dict[Key, Comparison]":
        pairs = zip(self.before.rows, self.after.rows, strict=True)
        parts = grouped(pairs, lambda pair: key(pair[0]))
        return {name: self.of_pairs(part) for name, part in parts.items()}


def on_shared_images(runs: Mapping[Key, Answers]) -> dict[Key, Answers]:
    """A method that learns tests on fewer of a folder's pictures than one that does not."""
    by_path = {name: {row.path: row for row in run.rows} for name, run in runs.items()}
    first, *others = by_path.values()
    if not (shared := [path for path in first if all(path in rows for rows in others)]):
        raise NoSharedImages("Its runs have no test image in common. Test on more.")
    return {name: Answers([rows[path] for path in shared]) for name, rows in by_path.items()}


def compare_runs(first: Path, second: Path) -> Comparison:
    notes: list[str] = []
    before, after = _by_image(first, notes), _by_image(second, notes)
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
    notes += [*_left_out(before, after, "A"), *_left_out(after, before, "B")]
    if uneven := sum(len(before[image]) != len(after[image]) for image in shared):
        notes.append(f"Left out {uneven:,} images that one run tested more often than the other.")
    if relabelled := len(matched) - len(pairs):
        notes.append(f"Left out {relabelled:,} images whose true class differs between the runs.")
    if renamed:
        changes = [f"{old!r} is {new!r}" for old, new in renamed.items()]
        notes.append(f"Taken as renamed in B, since the images are the same: {some_of(changes)}.")
    return Comparison.of_pairs(pairs, notes)


def _by_image(folder: Path, notes: list[str]) -> Images:
    """The labelled ones. The others are counted in `notes`."""
    if not (folder / PREDICTIONS_FILE).is_file():
        raise CliptuneError(
            f"{folder} holds no {PREDICTIONS_FILE}. Give the folder of one finished run, "
            "such as output/caltech101/CoOp/ViT-B-16/seed1."
        )
    rows = read_predictions(folder)
    if not (labelled := [row for row in rows if row.label >= 0]):
        raise CliptuneError(
            f"The pictures of {folder} have no labels, so none of its answers is known to be right "
            "or wrong. To see where two classifiers differ, give each to `cliptune predict "
            "PICTURES --classifier FOLDER --format csv`."
        )
    if (folder / RESULTS_FILE).is_file() and read_results(folder).get("split") == "train":
        raise CliptuneError(
            f"{folder} has no estimate, and answers on its own training pictures say nothing. Fit "
            "it with two or more different pictures a class, and some drawn at random."
        )
    if unlabelled := len(rows) - len(labelled):
        notes.append(f"Left out {unlabelled:,} pictures that have no label in {folder}.")
    return grouped(labelled, lambda row: (row.path, row.group))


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
