"""What a question gives: a finding, with the tables, charts and pictures behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from cliptune.report.table import Table
from cliptune.research.estimates import Estimate


class Chart(NamedTuple):
    name: str  # Of its file.
    caption: str
    figure: Figure


class Tile(NamedTuple):
    picture: Image.Image
    caption: str
    marked: bool = False


class Gallery(NamedTuple):
    caption: str
    tiles: Sequence[Tile]


@dataclass
class Section:
    question: str
    finding: str
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)


def named_rows(caption: str, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """The cells, which are numbers or estimates, by the row's name and then by the column's."""
    return Table.of_records([{"": name, **row} for name, row in rows.items()], caption)


def error_bars(estimates: Sequence[Estimate]) -> list[list[float]]:
    """As matplotlib takes them. An interval need not hold its own estimate."""
    return [
        [max(0, one.value - one.low) for one in estimates],
        [max(0, one.high - one.value) for one in estimates],
    ]
