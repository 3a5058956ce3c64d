"""Writes a report in every form."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cliptune.files import write_atomically

from .formats import render
from .plots import write_plots
from .sheet import Sheet, grouped

logger = logging.getLogger(__name__)

SUFFIXES = {"markdown": "md", "csv": "csv", "latex": "tex"}


def write_report(
    sheets: Sequence[Sheet], folder: Path, metric: str = "accuracy", intervals: bool = False
) -> None:
    for style, suffix in SUFFIXES.items():
        write_atomically(folder / f"report.{suffix}", render(sheets, style, metric, intervals))
    plots = []
    for name, namesakes in grouped(sheets, lambda sheet: sheet.name).items():
        for number, sheet in enumerate(namesakes, start=1):
            plots += write_plots(sheet, folder, name if number == 1 else f"{name}-{number}")
    logger.info("Wrote report.md, report.csv, report.tex and %d plots to %s", len(plots), folder)
