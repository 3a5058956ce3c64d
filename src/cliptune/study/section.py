"""What a question gives: a finding, with the tables, charts and pictures behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from .answers import Estimate

Cell = Estimate | float | int | None


class Table(NamedTuple):
    caption: str
    rows: Mapping[str, Mapping[str, Cell]]  # By the row's name, then by the column's.

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))


class Chart(NamedTuple):
    name: str  # Of its file.
    caption: str
    figure: Figure


class Tile(NamedTuple):
    picture: Image.Image
    caption: str
    marked: bool = False


class Sheet(NamedTuple):
    caption: str
    tiles: Sequence[Tile]


@dataclass
class Section:
    question: str
    finding: str
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)


def new_chart(width: float = 6.4, height: float = 3.4, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.add_subplot(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def error_bars(estimates: Sequence[Estimate]) -> list[list[float]]:
    """As matplotlib takes them. An interval need not hold its own estimate."""
    return [
        [max(0, one.value - one.low) for one in estimates],
        [max(0, one.high - one.value) for one in estimates],
    ]
