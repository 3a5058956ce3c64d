"""CSV in which a user's text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable

# Text that already starts with apostrophes gets one more, so that the guard can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    """Numbers are written as they are; text that would run as a formula gets an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_guarded, row) for row in rows)
    # A file name that is not UTF-8 must not make the whole table unreadable.
    return buffer.getvalue().encode(errors="backslashreplace").decode()


def unguarded(cell: str) -> str:
    """The text that `to_csv` was given for this cell."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
