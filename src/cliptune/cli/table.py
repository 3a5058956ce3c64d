"""A table for the terminal."""

from collections.abc import Iterable, Sequence

from cliptune.report.formats import laid_out


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return laid_out([header, *rows])
