"""Finds what there is to report under a folder."""

import logging
import os
from pathlib import Path

from cliptune.errors import CliptuneError

from .finished import readable_run
from .labelling import label_runs
from .runs import RESULTS_FILE
from .sheet import INDEX_FILE, Sheet, protocol_sheet

logger = logging.getLogger(__name__)


def collect_sheets(top: Path) -> list[Sheet]:
    """A sheet for each protocol under `top`, and one for the runs that belong to none."""
    if not top.is_dir():
        raise CliptuneError(f"{top} is not a folder. Give the folder that holds the runs.")
    sheets, run_folders, seen = [], [], set()
    # Links are followed, as runs are often gathered by linking; `seen` stops loops.
    for name, subfolders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(folder.resolve())
        subfolders.sort()
        if INDEX_FILE in files:
            try:
                sheets.append(protocol_sheet(folder))
            except CliptuneError as error:
                logger.warning("Left out of the report: %s", error)
        if RESULTS_FILE in files:
            run_folders.append(folder)

    listed = {entry.run.folder.resolve() for sheet in sheets for entry in sheet.entries}
    unlisted = (readable_run(folder) for folder in run_folders if folder.resolve() not in listed)
    sheets.append(label_runs([run for run in unlisted if run], top))
    if not any(sheet.entries for sheet in sheets):
        raise CliptuneError(
            f"There is no finished run under {top}. A finished run's folder holds {RESULTS_FILE}."
        )
    return [sheet for sheet in sheets if sheet.entries]
