"""The pictures of each class in an archive, and the random sample that corrects those counts.

A sample follows from the pictures' paths and from what the classifier has learned. So it can be
drawn again, and no picture that was picked, or was learned from since, passes for a random one.
"""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from heapq import nsmallest
from itertools import takewhile
from pathlib import Path

import numpy as np

from cliptune.data.folders.locating import real_path
from cliptune.data.labels.cells import NO_CLASS, REJECTED, is_missing, names_in_cell
from cliptune.data.labels.suggestions_file import SuggestionsFile
from cliptune.data.names import label_key
from cliptune.errors import CliptuneError, advising, unknown_name
from cliptune.files import bytes_digest, digest
from cliptune.report.counts import Count, adding_up, corrected_count

from .model.config import ModelConfig

logger = logging.getLogger(__name__)

MIN_CHECKED = 20


def random_sample(config: ModelConfig, pictures: Collection[Path], count: int) -> list[Path]:
    """A larger one begins with this. Moving all the pictures together does not change it."""
    resolve, salt = lru_cache(Path.resolve), _learned_from(config)
    root = os.path.commonpath({resolve(picture.parent) for picture in pictures})
    folder_name = lru_cache(lambda folder: resolve(folder).relative_to(root).as_posix())

    def lot(picture: Path) -> str:
        name = f"{folder_name(picture.parent)}/{picture.name}"
        return digest([salt, unicodedata.normalize("NFC", name)])

    return nsmallest(count, pictures, lot)


def _learned_from(config: ModelConfig) -> str:
    if config.examples:
        return digest(sorted(row.identity for row in config.examples.labelled))
    if graph := getattr(config, "content", b""):
        return bytes_digest(graph)
    return config.learned.digest if config.learned else digest([])


class Tally:
    """`checked` is `suggest`'s file, or pictures with their true classes as its cells have them."""

    def __init__(
        self,
        config: ModelConfig,
        pictures: Collection[Path] = (),
        checked: Path | Iterable[tuple[Path, str]] | None = None,
    ) -> None:
        self._config, self._known = config, {label_key(one): one for one in config.classes.labels}
        if config.normal and config.learned:  # A check may name the kind of anomaly.
            kinds = map(label_key, config.learned.metadata["kinds"])
            self._known |= dict.fromkeys(kinds, config.classes.labels[1])
        self._cells, self._answers = Counter[str](), dict[Path, str]()
        self._truth: dict[Path, set[str] | None] = {}  # In the order of the draw.
        if checked is None:
            return
        rows = _checks_in(checked, pictures) if isinstance(checked, Path) else checked
        truth: dict[str, set[str]] = {}
        for picture, cell in rows:
            names = self._true_names(cell)
            if names and truth.setdefault(_place(picture), names) != names:
                raise CliptuneError(f"{picture} was checked twice, with other classes. Keep one.")
        drawn = random_sample(config, pictures, 2 * len(truth))  # Some may not be readable.
        self._truth, self._given = {one: truth.get(_place(one)) for one in drawn}, len(truth)
        self._check_enough(sum(map(bool, self._truth.values())), len(pictures))

    def add(self, picture: Path, answer: str) -> None:
        self._cells[answer] += 1
        if picture in self._truth:
            self._answers[picture] = answer

    def counts(self) -> dict[str, Count]:
        """By class; and for "none" and "unknown", if a picture is so answered or checked."""
        answered = Counter(dict.fromkeys(self._config.classes.labels, 0))
        for cell, count in self._cells.items():
            answered.update(dict.fromkeys(self._names(cell), count))
        if not self._truth:
            return {name: Count(count) for name, count in answered.items()}
        sample, total = self._sample(), self._cells.total()
        given = [self._names(self._answers[picture]) for picture in sample]
        true = [self._truth[picture] or set() for picture in sample]
        answered.update(dict.fromkeys(set().union(*true), 0))

        def corrected(name: str) -> Count:
            flags = (np.array([name in own for own in each]) for each in (given, true))
            return corrected_count(answered[name], total, *flags)

        counts = list(map(corrected, answered))
        is_one_each = not self._config.task.allows(2)
        return dict(zip(answered, adding_up(counts) if is_one_each else counts, strict=True))

    def _sample(self) -> list[Path]:
        """As far as it has no gap, since the pictures that people skip are the hard ones."""
        drawn = [picture for picture in self._truth if picture in self._answers]
        sample = list(takewhile(self._truth.get, drawn))
        used = len(sample)
        gap = f" The next in the draw, {drawn[used]}, has no class." if drawn[used:] else ""
        self._check_enough(used, self._cells.total(), gap)
        if used < self._given:
            logger.warning("Only %d of the %d checked pictures count.%s", used, self._given, gap)
        return sample

    def _check_enough(self, drawn: int, total: int, gap: str = "") -> None:
        if drawn < min(MIN_CHECKED, total):
            raise CliptuneError(
                f"Of the {self._given:,} checked pictures, {drawn} are of the random sample for "
                f"these pictures and this classifier, and it takes {MIN_CHECKED}.{gap} Draw it "
                "with `suggest --random`, and skip none. Fitting again calls for a new one."
            )

    def _names(self, cell: str) -> set[str]:
        if label_key(cell) in self._known:
            return {self._known[label_key(cell)]}
        names = names_in_cell(cell, self._known) or [NO_CLASS]
        return {self._known.get(label_key(name), name) for name in names}

    def _true_names(self, cell: str) -> set[str]:
        names, task, classes = self._names(cell), self._config.task, {*self._known.values()}
        if is_missing(cell, self._known):
            return set()
        if not self._config.normal and not names & classes and names <= {NO_CLASS, REJECTED}:
            return {NO_CLASS if task.allows(0) else REJECTED}
        if others := names - classes:
            advice = "" if self._config.normal else f"For none of them, write {NO_CLASS}."
            raise unknown_name("class", min(others), classes, advice)
        if not task.allows(len(names)):
            raise CliptuneError(f"A checked picture has the classes {cell!r}. Give it one.")
        return names


def _checks_in(file: Path, pictures: Collection[Path]) -> list[tuple[Path, str]]:
    with advising("The checks are read from the file that `suggest --random` writes."):
        return SuggestionsFile(file, pictures, {}).labels


def _place(picture: Path) -> str:
    return unicodedata.normalize("NFC", str(real_path(picture)))
