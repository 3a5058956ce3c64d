"""CSV files as people save them: any usual separator, and a header that may stand below a title."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cliptune.errors import CliptuneError

SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 100


class Header(NamedTuple):
    separator: str
    line: int
    headings: list[str]


class Row(NamedTuple):
    where: str  # For messages.
    line: int
    cells: list[str]  # Without padding, and at least one for each heading.


def find_header(text: str, is_header: Callable[[list[str]], object]) -> Header | None:
    """The first row whose `headings_of` pass the test."""
    top = list(islice(io.StringIO(text), MAX_ROWS_ABOVE_HEADER))
    for line, row in enumerate(top, start=1):
        for separator in SEPARATORS:
            for _, cells in rows_of(row[: csv.field_size_limit()], separator):
                if is_header(headings := headings_of(cells)):
                    return Header(separator, line, headings)
    return None


def _is_one_line(_column: int, cell: str) -> bool:
    return "\n" not in cell.strip()


def entries_of(
    path: Path,
    text: str,
    header: Header,
    is_entry: Callable[[list[str]], bool],
    may_span_lines: Callable[[int, str], bool] = _is_one_line,
) -> Iterator[Row]:
    """The rows of a table, less titles, comments and headers: those count only if `is_entry`."""
    refuse_zero_bytes(path, text)
    for line, _, cells in checked_rows(path, text, header, is_entry, may_span_lines):
        if cells:
            yield Row(f"{path}, line {line}", line, cells)


def checked_rows(
    path: Path,
    text: str | Iterable[str],
    header: Header,
    is_entry: Callable[[list[str]], bool],
    may_span_lines: Callable[[int, str], bool],
) -> Iterator[tuple[int, list[str], list[str] | None]]:
    """Each row's line, its cells as they stand, and if it is an entry, the cells of its `Row`."""
    headings, line = header.headings, 0
    width = max((at + 1 for at, heading in enumerate(headings) if heading), default=len(headings))
    try:
        for line, row in rows_of(text, header.separator):
            where, cells = f"{path}, line {line}", [*map(str.strip, row), *[""] * len(headings)]
            if any("\n" in cell and not may_span_lines(at, cell) for at, cell in enumerate(row)):
                raise CliptuneError(f"{where}: a cell runs on into the next row. Check the quotes.")
            is_header = headings_of(row[:1]) == headings[:1] and headings_of(row) == headings
            is_remark = is_header or cells[0].startswith("#") or line < header.line
            counts = not is_remark or is_entry(cells)
            if counts and any(cells[width:]):
                raise CliptuneError(
                    f"{where}: there are more cells than columns. Put quotes around a value that "
                    f"contains {header.separator!r}."
                )
            yield line, row, cells if counts else None
    except csv.Error as error:
        raise CliptuneError(f"{path}, after line {line}: {error}. Check the quotes.") from error


def refuse_zero_bytes(path: Path, text: str) -> None:
    if "\0" in text:
        raise CliptuneError(f"{path} is damaged: it holds zero bytes. Save it again as UTF-8.")


def rows_of(text: str | Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line on which each row starts, and its cells. Empty rows are left out."""
    lines = io.StringIO(text) if isinstance(text, str) else text
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for row in reader:
        if any(map(str.strip, row)):
            yield line, row
        line = reader.line_num + 1


def headings_of(cells: list[str]) -> list[str]:
    """Headings are compared by their letters and digits alone."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
