"""What is said under a sheet's tables: how to read them, and which results do not compare."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from cliptune.errors import CliptuneError, some_of
from cliptune.grouping import grouped
from cliptune.report.runs import PREDICTIONS_FILE, read_predictions

from .scores import Block
from .sheet import Entry, ResultsTable

logger = logging.getLogger(__name__)

MAX_RUN_NOTES = 10
# Every report has one of these.
PUBLISHED = "In parentheses: the published figure"
UNPUBLISHED = "No published figures: they appear only for a paper's backbone, data and settings."


class _TestSet(NamedTuple):
    images: int
    classes: int | None
    classnames: frozenset[str]
    # Of the images' paths and classes.
    digest: int | None


def notes_on(sheet: ResultsTable, blocks: list[Block], intervals: bool) -> Iterator[str]:
    scores = [score for block in blocks for score in block.scores.values()]
    yield from mixed_columns(sheet).values()
    if counts := sorted({len(score.by_seed) for score in scores} - {0, 1}):
        seeds = " or ".join(map(str, counts))
        yield f"Mean ± sample standard deviation over {seeds} seeds; without ±, one seed."
    if intervals:
        yield "In square brackets: the 95% Wilson interval over the test images."
    if papers := sorted({score.source for score in scores} - {""}):
        yield f"{PUBLISHED} ({', '.join(papers)}), and ours minus it."
    else:
        yield UNPUBLISHED
    if not all(score.official for score in scores):
        yield "A * marks a result that is not on a benchmark's whole official data."
    if any(score.saw_other_images for score in scores):
        yield (
            "A + after a result marks a method that saw other test images, as a stream or all at "
            "once. It does not compare with those that did not."
        )
    if any("tasks" in entry.run.results for entry in sheet.entries):
        yield "Each kind of task has the mean accuracy, and then that of the worst tenth of them."
    if any(entry.gain for entry in sheet.entries):
        yield (
            "Paired gains are in points, on the images that both runs saw, against the baseline's "
            "run with the same seed or else its first. Fixed: wrong in the baseline, right in the "
            "method. Broken: the reverse."
        )
    yield from sheet.notes
    if any(block.backbone == "toy" for block in blocks):
        yield "The toy backbone's figures say nothing about CLIP."
    said = list(_notes_of_runs(sheet))
    yield from said[:MAX_RUN_NOTES]
    if len(said) > MAX_RUN_NOTES:
        yield f"The runs' results.json files hold {len(said) - MAX_RUN_NOTES} more notes."


def _notes_of_runs(sheet: ResultsTable) -> Iterator[str]:
    """One that holds for only some of the datasets begins with their names."""
    pairs = ((note, e.dataset) for e in sheet.entries for note in e.run.results.get("notes", ()))
    datasets = {entry.dataset for entry in sheet.entries}
    for note, found in grouped(pairs, lambda pair: pair[0]).items():
        own = dict.fromkeys(dataset for _, dataset in found)
        yield note if own.keys() == datasets else f"{some_of(own)}: {note}"


def mixed_columns(sheet: ResultsTable) -> dict[tuple[str, str], str]:
    """A note for each column whose results are not all on one test set."""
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
    held_out = any("held out" in note for e in entries for note in e.run.results.get("notes", ()))
    described = [
        f"{test_set.images:,} images of {test_set.classes or len(test_set.classnames):,} classes "
        f"for {some_of(labels)}"
        for test_set, labels in rows.items()
    ]
    return (
        f"The results on {entries[0].tested_on} with {entries[0].backbone} are on different images "
        f"or class names, and do not compare directly: {some_of(described, separator='; ')}."
        + " With DATASET.HELD_OUT fifth, every method is tested on one part of a folder."
        * held_out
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
