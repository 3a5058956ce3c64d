"""Joins a finished run with its pictures, for the report that is one HTML file."""

import logging
from pathlib import Path

from PIL import Image

from cliptune.data import UnreadableImage, read_image
from cliptune.errors import CliptuneError
from cliptune.files import data_root, write_atomically
from cliptune.report.finished import FinishedRun
from cliptune.report.run_page import run_page
from cliptune.report.runs import RESULTS_FILE, read_predictions, read_results

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


def write_run_report(run: Path, folder: Path, root: str = "") -> Path:
    if not (run / RESULTS_FILE).is_file():
        raise CliptuneError(
            f"{run} has no {RESULTS_FILE}. --html takes the folder of one finished run."
        )
    results, missing = read_results(run), []
    found_in = data_root(
        root or results.get("root") or FinishedRun(run).config.get("DATASET.ROOT", "")
    )
    found_in = found_in.parent if found_in.is_file() else found_in

    def read(path: str) -> Image.Image | None:
        try:
            return read_image(found_in / path)
        except UnreadableImage:
            missing.append(path)
            return None

    write_atomically(folder / REPORT_FILE, run_page(results, read_predictions(run), read))
    if missing:
        logger.warning(
            "The report lacks %d pictures, such as %s. If they have moved, give --root.",
            len(missing),
            found_in / missing[0],
        )
    return folder / REPORT_FILE
