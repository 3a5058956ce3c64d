"""The pictures themselves. They are drawn without pyplot, so they need no display."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .metrics import calibration
from .paired import Comparison
from .runs import read_predictions
from .sheet import Entry, Row, grouped
from .tables import AVERAGE, Place, Score
from .wording import printable

MOST_PANELS_ACROSS = 4
MOST_RELIABILITY_LINES = 4
CLASSES_AT_EACH_END = 10
LONGEST_CLASS_NAME = 28
GAIN_COLOUR, LOSS_COLOUR = "#2166ac", "#b2182b"


def curves(points: list[Row], levels: list[Row], scores: dict[Place, Score]) -> Figure:
    labels = {row.label for row in points}
    datasets = list(dict.fromkeys(place.dataset for place in scores if place.method in labels))
    datasets.sort(key=lambda dataset: not dataset.startswith(AVERAGE))
    figure, panels = _panels(len(datasets))
    ticks = sorted({row.x or 0 for row in points})
    for axes, dataset in zip(panels, datasets, strict=True):
        for colour, (series, rows) in enumerate(grouped(points, lambda row: row.series).items()):
            measured = {
                row.x or 0: score
                for row in sorted(rows, key=lambda row: row.x or 0)
                if (score := scores.get(Place(row.label, dataset)))
            }
            axes.errorbar(
                list(measured),
                [score.mean for score in measured.values()],
                [score.spread or 0 for score in measured.values()],
                fmt=f"C{colour}o-",
                markersize=4,
                label=printable(series),
            )
        for row in levels:
            if score := scores.get(Place(row.label, dataset)):
                axes.axhline(score.mean, color="grey", linestyle="--", label=printable(row.label))
        if all(0 < 2 * tick <= following for tick, following in pairwise(ticks)):
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set(title=printable(dataset), xlabel=points[0].axis, ylabel="accuracy (%)")
        axes.grid(alpha=0.3)
    lines = {
        label: line
        for axes in panels
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=min(len(panels), 3))
    return figure


def heat_map(rows: list[Row], scores: dict[Place, Score], baseline: str) -> Figure:
    """Each row's gain relative to the baseline's accuracy, as in TPT's paper; else accuracy."""
    datasets = list(dict.fromkeys(p.dataset for p in scores if "average" not in p.dataset.lower()))

    def accuracies(label: str) -> np.ndarray:
        cells = (scores.get(Place(label, dataset)) for dataset in datasets)
        return np.array([score.mean if score else np.nan for score in cells])

    labels = [row.label for row in rows if row.label != baseline]
    values, base = np.stack([accuracies(label) for label in labels]), accuracies(baseline)
    if relative := bool((base > 0).all()):
        values = 100 * (values - base) / base
    values = np.column_stack([values, [fmean(row) for row in values]])
    limit = np.nanmax(np.abs(values)) or 1.0

    figure, (axes,) = _panels(1, size=(4.5 + 0.6 * len(datasets), 2.4 + 0.32 * len(labels)))
    image = axes.imshow(
        values,
        cmap="RdBu" if relative else "Blues",
        vmin=-limit if relative else 0,
        vmax=limit,
        aspect="auto",
    )
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(column, row, f"{value:z.1f}", ha="center", va="center", color=colour)
    columns = [*map(printable, datasets), AVERAGE]
    axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), map(printable, labels))
    meaning = f"gain relative to {printable(baseline)} (%)" if relative else "accuracy (%)"
    figure.colorbar(image, label=meaning)
    return figure


def class_gains(comparisons: dict[str, Comparison]) -> Figure:
    figure, panels = _panels(len(comparisons), size=(4.6, 4.2))
    for axes, (title, comparison) in zip(panels, comparisons.items(), strict=True):
        _draw_class_gains(axes, comparison, title)
    return figure


def _draw_class_gains(axes: Axes, comparison: Comparison, title: str) -> None:
    gains = comparison.class_gains()
    meaning = "gain in accuracy (points)"
    if len(gains) > 2 * CLASSES_AT_EACH_END:
        meaning += f"\nthe {CLASSES_AT_EACH_END} best and worst of {len(gains):,} classes"
        gains = gains[:CLASSES_AT_EACH_END] + gains[-CLASSES_AT_EACH_END:]
    names = [printable(name)[:LONGEST_CLASS_NAME] for name, _ in gains]
    colours = [GAIN_COLOUR if gain > 0 else LOSS_COLOUR for _, gain in gains]
    axes.barh(range(len(gains)), [gain for _, gain in gains], color=colours, tick_label=names)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set(title=title, xlabel=meaning)


def reliability(ranked: dict[str, list[Entry]], baseline: str) -> Figure:
    figure, panels = _panels(len(ranked), size=(3.8, 4.4))
    colours: dict[str, int] = {}
    for axes, (name, entries) in zip(panels, ranked.items(), strict=True):
        chosen = sorted(entries, key=lambda entry: entry.row.label != baseline)
        axes.plot([0, 100], [0, 100], color="grey", linestyle=":")
        for entry in chosen[:MOST_RELIABILITY_LINES]:
            rows = read_predictions(entry.run.folder)
            bins = calibration(
                np.array([row.label == row.prediction for row in rows]),
                np.array([row.confidence for row in rows]),
            )
            colour = f"C{colours.setdefault(entry.row.label, len(colours))}"
            label = f"{printable(entry.row.label)}: ECE {bins.expected_error:.1f}"
            x, y = 100 * bins.confidence, 100 * bins.accuracy
            axes.plot(x, y, color=colour, linewidth=1, label=label)
            # A dot's area is its bin's share of the images: the jagged parts hold few.
            axes.scatter(x, y, s=200 * bins.share, color=colour)
        axes.set(title=printable(name), xlabel="confidence (%)", ylabel="accuracy (%)")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False, fontsize=8)
    return figure


def _panels(count: int, size: tuple[float, float] = (3.6, 3.1)) -> tuple[Figure, Sequence[Axes]]:
    down = math.ceil(count / MOST_PANELS_ACROSS)
    across = math.ceil(count / down)
    figure = Figure(figsize=(size[0] * across, size[1] * down + 0.8), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]
