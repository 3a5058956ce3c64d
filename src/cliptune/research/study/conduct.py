"""Asks the questions, and writes the page, its numbers and its figures."""

import logging
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from cliptune.files import check_replaceable, write_files
from cliptune.report.canvas import save, users_text
from cliptune.report.page import figure_url, is_our_page, picture_url, render_page
from cliptune.research.estimates import Estimate
from cliptune.research.paired import NoSharedImages
from cliptune.spreadsheet import to_csv

from .plan import Study, check_method
from .section import Section

logger = logging.getLogger(__name__)

PAGE_FILE, NUMBERS_FILE, FIGURES_FOLDER = "study.html", "study.csv", "figures"
COLUMNS = ("question", "table", "row", "column", "value", "ci95_low", "ci95_high")
FONT_SIZE, TILE_PIXELS = 10, 128
APPROXIMATE = (
    "The method ran approximately. An image that left early has zero-shot's probabilities, so the "
    "figures on confidence understate what the exact method does."
)


@users_text(FONT_SIZE)
def conduct(study: Study, questions: Sequence[str]) -> list[Section]:
    check_method(study)
    page_file, numbers_file = study.output_dir / PAGE_FILE, study.output_dir / NUMBERS_FILE
    for path in (page_file, numbers_file):
        check_replaceable(path, _is_of_a_study)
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
    numbers = to_csv([COLUMNS, *_records(sections)], decimals=4)
    write_files({page_file: page, numbers_file: numbers}, replaces=_is_of_a_study)
    for chart in (chart for section in sections for chart in section.charts):
        path = study.output_dir / FIGURES_FOLDER / f"{chart.name}.pdf"
        save(chart.figure, path, replaces=_is_of_a_study)
    return sections


def _is_of_a_study(path: Path) -> bool:
    """An earlier release's figures have only Matplotlib's own mark."""
    mark = b"Matplotlib" if path.suffix == ".pdf" else ",".join(COLUMNS).encode()
    return mark in path.read_bytes() or is_our_page(path)


def _caveats(results: dict[str, Any]) -> Iterator[str]:
    if "mean_views" in results:
        yield APPROXIMATE
    if results["options"].get("CTX_INIT") == "":
        yield 'The method starts from a random context, and zero-shot from "a photo of a".'


def _cell(value: Estimate | float | None) -> str:
    if isinstance(value, Estimate):
        return f"{value:z.1f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


def _records(sections: Sequence[Section]) -> Iterator[Sequence[object]]:
    for section in sections:
        for table in section.tables:
            for row, *cells in table.rows:
                for column, value in zip(table.header[1:], cells, strict=True):
                    if value is not None:
                        numbers = value if isinstance(value, Estimate) else Estimate(value)
                        yield section.question, table.caption, row, column, *numbers
