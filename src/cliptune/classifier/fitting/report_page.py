"""Joins a finished run with its pictures, for the report that is one HTML file."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from cliptune.data import UnreadableImage, read_image
from cliptune.data.names import split_labels
from cliptune.data.viewing import Viewing
from cliptune.errors import CliptuneError
from cliptune.files import data_root, write_atomically
from cliptune.heads import Fit
from cliptune.report.finished import FinishedRun
from cliptune.report.heat_map import HeatMap
from cliptune.report.page import is_our_page
from cliptune.report.run_page import run_page
from cliptune.report.runs import (
    REPORT_FILE,
    RESULTS_FILE,
    PredictionRow,
    read_predictions,
    read_results,
)

from ..heat_maps import as_if_held_out, heat_map_of
from ..model.base import Model
from ..model.loading import build_model, read_config

logger = logging.getLogger(__name__)


def write_run_report(run: Path, folder: Path, root: str = "", fitted: Any = None) -> Path:
    """`fitted` has the folder's `model` and its `fit`, if the caller has just made them."""
    if not (run / RESULTS_FILE).is_file():
        raise CliptuneError(
            f"{run} has no {RESULTS_FILE}. --html takes the folder of one finished run."
        )
    results = read_results(run)
    found_in = data_root(
        root or results.get("root") or FinishedRun(run).config.get("DATASET.ROOT", "")
    )
    model, fit = (fitted.model, fitted.fit) if fitted else (None, None)
    with suppress(CliptuneError):
        model = model or (build_model(read_config(run)) if "fit" in results else None)
    found_in = found_in.parent if found_in.is_file() else found_in
    page = report_page(results, read_predictions(run), found_in, model, fit)
    write_atomically(folder / REPORT_FILE, page, replaces=is_our_page)
    return folder / REPORT_FILE


def report_page(
    results: dict[str, Any],
    rows: Sequence[PredictionRow],
    root: Path,
    model: Model | None,
    fit: Fit | None,
) -> str:
    missing, scale = [], Viewing.recorded(results).scale

    def read(path: str) -> Image.Image | None:
        try:
            return read_image(root / path, scale=scale)
        except UnreadableImage:
            missing.append(path)
            return None

    def maps(errors: Sequence[PredictionRow]) -> Iterator[tuple[PredictionRow, HeatMap]]:
        if not (model and errors):
            return
        try:
            erring = as_if_held_out(model, [root / row.path for row in errors], fit)
            for row in errors:
                yield row, heat_map_of(erring, root / row.path, _mistaken(row, results["labels"]))
        except CliptuneError as error:
            logger.warning("The report lacks heat maps. %s", error)

    page = run_page(results, rows, read, maps)
    if missing:
        logger.warning(
            "The report lacks %d pictures, such as %s. If they have moved, give --root.",
            len(missing),
            root / missing[0],
        )
    return page


def _mistaken(row: PredictionRow, labels: Sequence[str]) -> int:
    """A class that it was wrongly given, or else one that was missed."""
    given, true = (
        [name] if name in labels else split_labels(name)
        for name in (row.prediction_name, row.label_name)
    )
    wrong = (one for one in (*given, *true) if (one in given) != (one in true) and one in labels)
    return next(map(labels.index, wrong), 0)
