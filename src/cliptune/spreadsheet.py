"""CSV in which a user's text stays text when a spreadsheet opens it."""

import csv
import io
import math
import re
from collections.abc import Iterable

# Text that already starts with apostrophes gets one more, so that the guard can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def to_csv(rows: Iterable[Iterable[object]], decimals: int | None = None) -> str:
    """Text that would run as a formula gets an apostrophe. With `decimals`, NaN is left empty."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_written(cell, decimals) for cell in row] for row in rows)
    # A file name that is not UTF-8 must not make the whole table unreadable.
    return buffer.getvalue().encode(errors="backslashreplace").decode()


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    """The text that `to_csv` was given for this cell."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _written(cell: object, decimals: int | None) -> object:
    if isinstance(cell, float) and decimals is not None:
        return None if math.isnan(cell) else round(cell, decimals)
    return guarded(cell) if isinstance(cell, str) else cell
