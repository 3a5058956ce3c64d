"""CSV files as people save them: any usual separator, and a header that may stand below a title."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

SEPARATORS = ",;\t|"
MOST_ROWS_ABOVE_HEADER = 100


class Header(NamedTuple):
    separator: str
    line: int
    headings: list[str]


def find_header(text: str, is_header: Callable[[list[str]], object]) -> Header | None:
    """The first row whose `headings_of` pass the test."""
    top = list(islice(io.StringIO(text), MOST_ROWS_ABOVE_HEADER))
    for line, row in enumerate(top, start=1):
        for separator in SEPARATORS:
            for _, cells in rows_of(row[: csv.field_size_limit()], separator):
                if is_header(headings := headings_of(cells)):
                    return Header(separator, line, headings)
    return None


def rows_of(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line on which each row starts, and its cells. Empty rows are left out."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    for row in reader:
        if any(map(str.strip, row)):
            yield line, row
        line = reader.line_num + 1


def headings_of(cells: list[str]) -> list[str]:
    """Headings are compared by their letters and digits alone."""
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
