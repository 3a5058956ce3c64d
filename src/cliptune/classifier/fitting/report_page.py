"""Joins a finished run with its pictures, for the report that is one HTML file."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from cliptune.data import UnreadableImage, read_image
from cliptune.data.viewing import Viewing
from cliptune.errors import CliptuneError
from cliptune.files import data_root, write_atomically
from cliptune.report.finished import FinishedRun
from cliptune.report.page import is_our_page
from cliptune.report.run_page import run_page
from cliptune.report.runs import (
    REPORT_FILE,
    RESULTS_FILE,
    PredictionRow,
    read_predictions,
    read_results,
)

logger = logging.getLogger(__name__)


def write_run_report(run: Path, folder: Path, root: str = "") -> Path:
    if not (run / RESULTS_FILE).is_file():
        raise CliptuneError(
            f"{run} has no {RESULTS_FILE}. --html takes the folder of one finished run."
        )
    results = read_results(run)
    found_in = data_root(
        root or results.get("root") or FinishedRun(run).config.get("DATASET.ROOT", "")
    )
    page = report_page(
        results, read_predictions(run), found_in.parent if found_in.is_file() else found_in
    )
    write_atomically(folder / REPORT_FILE, page, replaces=is_our_page)
    return folder / REPORT_FILE


def report_page(results: dict[str, Any], rows: Sequence[PredictionRow], root: Path) -> str:
    missing, scale = [], Viewing.recorded(results).scale

    def read(path: str) -> Image.Image | None:
        try:
            return read_image(root / path, scale=scale)
        except UnreadableImage:
            missing.append(path)
            return None

    page = run_page(results, rows, read)
    if missing:
        logger.warning(
            "The report lacks %d pictures, such as %s. If they have moved, give --root.",
            len(missing),
            root / missing[0],
        )
    return page
