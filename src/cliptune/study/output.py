"""Asks the questions, and writes the page, its numbers and its figures."""

import logging
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

from cliptune.files import write_atomically
from cliptune.report.canvas import save, users_text
from cliptune.report.finished import FinishedRun
from cliptune.report.page import figure_url, picture_url, render_page
from cliptune.report.spreadsheet import to_csv

from .answers import Estimate
from .plan import Study, check_method
from .section import Cell, Section

logger = logging.getLogger(__name__)

PAGE_FILE, NUMBERS_FILE, FIGURES_FOLDER = "study.html", "study.csv", "figures"
FONT_SIZE, TILE_PIXELS = 10, 128
APPROXIMATE = (
    "The method ran approximately. An image that left early has zero-shot's probabilities, so the "
    "figures on confidence understate what the exact method does."
)


@users_text(FONT_SIZE)
def conduct(study: Study, questions: Sequence[str]) -> list[Section]:
    check_method(study)
    sections = []
    for name in questions:
        logger.info("Asking about %s...", name)
        sections.append(import_module(f"{__package__}.{name}").ask(study))
    results = FinishedRun(Path(study.job(study.method).output_dir)).results
    page = render_page(
        "study.html",
        results=results,
        notes=[*results["notes"], *[APPROXIMATE] * ("mean_views" in results)],
        sections=sections,
        cell=_cell,
        figure_url=figure_url,
        picture_url=lambda picture: picture_url(picture, TILE_PIXELS),
    )
    write_atomically(study.output / PAGE_FILE, page)
    write_atomically(study.output / NUMBERS_FILE, to_csv(_records(sections)))
    for chart in (chart for section in sections for chart in section.charts):
        save(chart.figure, study.output / FIGURES_FOLDER / f"{chart.name}.pdf")
    return sections


def _cell(value: Cell) -> str:
    if isinstance(value, Estimate):
        return f"{value:z.1f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


def _records(sections: Sequence[Section]) -> Iterator[Sequence[object]]:
    yield "question", "table", "row", "column", "value", "ci95_low", "ci95_high"
    for section in sections:
        for table in section.tables:
            for row, cells in table.rows.items():
                for column, value in cells.items():
                    numbers = value if isinstance(value, Estimate) else (value, None, None)
                    if value is not None:
                        rounded = (number and round(number, 4) for number in numbers)
                        yield section.question, table.caption, row, column, *rounded
