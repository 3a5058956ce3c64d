"""Finds the columns whose results are not all on one test set."""

import logging
from typing import NamedTuple

from cliptune.errors import CliptuneError

from .runs import PREDICTIONS_FILE, read_predictions
from .sheet import Entry, Sheet, grouped
from .wording import some_of

logger = logging.getLogger(__name__)


class _TestSet(NamedTuple):
    images: int
    classes: int | None
    classnames: frozenset[str]
    # Of the images' paths and classes.
    digest: int | None


def mixed_columns(sheet: Sheet) -> dict[tuple[str, str], str]:
    """A note for each such column."""
    columns = grouped(sheet.entries, lambda entry: entry.column)
    return {column: note for column, entries in columns.items() if (note := _note(entries))}


def _note(entries: list[Entry]) -> str:
    # Whole official test sets have the same images, and are long to read.
    by_image = not all(entry.run.official for entry in entries) and all(
        (entry.run.folder / PREDICTIONS_FILE).is_file() for entry in entries
    )
    test_sets = grouped(entries, lambda entry: _test_set(entry, by_image))
    rows = {test_set: _labels(members) for test_set, members in test_sets.items()}
    # Each seed draws its own subset, which is fair as long as every row has them all.
    fair_subsets = all(entry.run.results.get("max_samples") for entry in entries) and all(
        set(labels) == set(_labels(entries)) for labels in rows.values()
    )
    if len(test_sets) == 1 or fair_subsets:
        return ""
    described = [
        f"{test_set.images:,} images of {test_set.classes or len(test_set.classnames):,} classes "
        f"for {some_of(labels)}"
        for test_set, labels in rows.items()
    ]
    return (
        f"The results on {entries[0].tested_on} with {entries[0].backbone} are on different images "
        f"or class names, and do not compare directly: {some_of(described, '; ')}."
    )


def _test_set(entry: Entry, by_image: bool) -> _TestSet:
    results = entry.run.results
    names = frozenset(score["name"] for score in results.get("per_class", ()))
    digest = _images_digest(entry) if by_image else None
    return _TestSet(results["total"], results.get("num_classes"), names, digest)


def _images_digest(entry: Entry) -> int | None:
    try:
        rows = read_predictions(entry.run.folder)
    except CliptuneError as error:
        logger.warning("%s", error)
        return None
    return hash(frozenset((row.path, row.label_name) for row in rows))


def _labels(entries: list[Entry]) -> list[str]:
    return list(dict.fromkeys(entry.row.label for entry in entries))
