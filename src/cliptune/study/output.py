"""Asks the questions, and writes the page, its numbers and its figures."""

import logging
import math
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from cliptune.files import write_atomically
from cliptune.report.canvas import save, users_text
from cliptune.report.page import figure_url, picture_url, render_page
from cliptune.report.spreadsheet import to_csv

from .answers import Estimate, NoSharedImages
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
        question = import_module(f"{__package__}.{name}")
        try:
            sections.append(question.ask(study))
        except NoSharedImages as error:
            sections.append(Section(question.QUESTION, f"Not answered. {error}"))
    results = study.results
    page = render_page(
        "study.html",
        results=results,
        notes=[*results["notes"], *_caveats(results)],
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


def _caveats(results: dict[str, Any]) -> Iterator[str]:
    if "mean_views" in results:
        yield APPROXIMATE
    if results["options"].get("CTX_INIT") == "":
        yield 'The method starts from a random context, and zero-shot from "a photo of a".'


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
                        rounded = (
                            None if number is None or math.isnan(number) else round(number, 4)
                            for number in numbers
                        )
                        yield section.question, table.caption, row, column, *rounded
