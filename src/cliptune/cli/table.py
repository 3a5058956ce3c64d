"""A table for the terminal."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from cliptune.report.formats import printable


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return tabulate(cells, headers=header, disable_numparse=True)
