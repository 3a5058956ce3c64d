"""Names for columns, which tell datasets apart, and sets of pictures of one dataset."""

import logging
from collections.abc import Sequence
from pathlib import PurePath

from cliptune.errors import CliptuneError
from cliptune.grouping import grouped
from cliptune.report.finished import FinishedRun
from cliptune.report.runs import PREDICTIONS_FILE, read_predictions

logger = logging.getLogger(__name__)


def short_names(paths: Sequence[str]) -> list[str]:
    """The fewest last parts that tell the paths apart."""
    parts = [PurePath(path).parts for path in paths]
    for count in range(1, max(map(len, parts))):
        if len({one[-count:] for one in parts}) == len(set(parts)):
            return [str(PurePath(*one[-count:])) for one in parts]
    return list(paths)


def pictures_of(runs: Sequence[FinishedRun]) -> list[str]:
    """For runs on one dataset: how each one's test pictures are called, or "" if all are alike."""
    sizes = [_size(run) for run in runs]
    if len({run.results.get("drawn_from") for run in runs} - {None}) > 1:
        sizes = [_size(run, run.results.get("drawn_from")) for run in runs]
    # Each seed draws its own sample. Whole official sets are alike, and are long to read.
    compared = not all(run.official or run.results.get("max_samples") for run in runs)
    keys = [
        (size, _digest(run) if compared else None) for size, run in zip(sizes, runs, strict=True)
    ]
    if len(set(keys)) == 1:
        return [""] * len(runs)
    namesakes = grouped(dict.fromkeys(keys), lambda key: key[0])
    return [
        key[0] + (f", set {alike.index(key) + 1}" if len(alike := namesakes[key[0]]) > 1 else "")
        for key in keys
    ]


def _size(run: FinishedRun, whole: int | None = None) -> str:
    kind = "validation " * (run.results.get("split") == "val")
    total, drawn = run.results["total"], run.results.get("max_samples")
    count = f"{drawn:,} of {whole:,}" if whole else f"{drawn:,} drawn" if drawn else f"{total:,}"
    return f"{count} {kind}images"


def _digest(run: FinishedRun) -> int | None:
    if run.results.get("max_samples") or not (run.folder / PREDICTIONS_FILE).is_file():
        return None
    try:
        return hash(frozenset((row.path, row.label) for row in read_predictions(run.folder)))
    except CliptuneError as error:
        logger.warning("%s", error)
        return None
