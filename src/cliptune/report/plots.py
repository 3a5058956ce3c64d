"""A sheet's pictures. They are drawn without pyplot, so they need no display."""

import io
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Picture
from matplotlib.ticker import NullLocator

from cliptune.errors import CliptuneError
from cliptune.files import write_atomically

from .formats import printable
from .metrics import calibration
from .paired import Comparison, compare_runs
from .runs import PREDICTIONS_FILE, read_predictions
from .sheet import Entry, Row, Sheet, grouped
from .tables import AVERAGE, Figure, Place, make_tables, measure

logger = logging.getLogger(__name__)

MOST_PANELS_ACROSS = 4
MOST_RELIABILITY_LINES = 4
CLASSES_AT_EACH_END = 10
LONGEST_CLASS_NAME = 28
GAIN_COLOUR, LOSS_COLOUR = "#2166ac", "#b2182b"

# Without this, a name with two dollar signs would be typeset as mathematics.
_literal_text = matplotlib.rc_context({"text.parse_math": False, "font.size": 9})


@_literal_text
def write_plots(sheet: Sheet, folder: Path) -> list[Path]:
    """Draws whichever pictures the sheet has the runs for."""
    written = []
    for backbone, entries in grouped(sheet.entries, lambda entry: entry.backbone).items():
        part = Sheet(sheet.name, sheet.title, entries, sheet.baseline)
        for kind, picture in _pictures(part):
            picture.suptitle(printable(f"{sheet.title}: {backbone}"), wrap=False)
            name = re.sub(r"[^\w.@-]+", "-", f"{sheet.name}_{backbone[-60:]}_{kind}")
            written.append(_save(picture, folder / f"{name}.png"))
    return written


@_literal_text
def write_class_gain_plot(comparison: Comparison, path: Path) -> None:
    picture, (axes,) = _panels(1, size=(6, 4.5))
    _draw_class_gains(axes, comparison, "Run B over run A")
    _save(picture, path)


def _pictures(sheet: Sheet) -> Iterator[tuple[str, Picture]]:
    rows = list(dict.fromkeys(entry.row for entry in sheet.entries))
    # Of base and new classes, the harmonic mean is drawn.
    figures = {
        Place(place.method, place.dataset): figure
        for table in make_tables(sheet)
        if not table.subject.startswith("groups")
        for place, figure in table.figures.items()
        if place.part in ("", "H")
    }
    for axis, points in grouped(rows, lambda row: row.axis).items():
        if len({row.x for row in points}) > 1 and figures:
            levels = [row for row in rows if not row.axis and row.label == sheet.baseline]
            yield f"curves_{axis.lower()}", _curves(points, levels, figures)
    if len({row.source for row in rows} - {""}) > 1 and figures:
        yield "transfer", _heat_map(rows, figures, sheet.baseline)

    ranked = _ranked_by_test_set(sheet)
    if gains := dict(_gains_of_the_best(ranked, sheet.baseline)):
        picture, panels = _panels(len(gains), size=(4.6, 4.2))
        for axes, (title, comparison) in zip(panels, gains.items(), strict=True):
            _draw_class_gains(axes, comparison, title)
        yield "class_gain", picture
    if ranked:
        yield "reliability", _reliability(ranked, sheet.baseline)


def _ranked_by_test_set(sheet: Sheet) -> dict[str, list[Entry]]:
    """For each test set, the first seed of every row, from the most accurate row down."""

    def test_set(entry: Entry) -> str:
        classes = entry.run.results["classes"]
        return entry.dataset if classes == "all" else f"{entry.dataset}, {classes} classes"

    usable = (e for e in sheet.entries if (e.run.folder / PREDICTIONS_FILE).is_file())
    ranked = {}
    for name, entries in grouped(usable, test_set).items():
        rows = grouped(entries, lambda entry: entry.row.label).values()
        ranked[name] = [seeds[0] for seeds in sorted(rows, key=lambda s: -measure(s).mean)]
    return ranked


def _gains_of_the_best(
    ranked: dict[str, list[Entry]], baseline: str
) -> Iterator[tuple[str, Comparison]]:
    for name, entries in ranked.items():
        base = next((entry for entry in entries if entry.row.label == baseline), None)
        best = next((entry for entry in entries if entry is not base), None)
        if base and best:
            try:
                comparison = compare_runs(base.run.folder, best.run.folder)
            except CliptuneError as error:
                logger.warning("No per-class gain for %s: %s", name, error)
            else:
                yield f"{printable(name)}\n{printable(best.row.label)} over {baseline}", comparison


def _curves(points: list[Row], levels: list[Row], figures: dict[Place, Figure]) -> Picture:
    labels = {row.label for row in points}
    datasets = list(dict.fromkeys(place.dataset for place in figures if place.method in labels))
    datasets.sort(key=lambda dataset: dataset != AVERAGE)
    picture, panels = _panels(len(datasets))
    ticks = sorted({row.x or 0 for row in points})
    for axes, dataset in zip(panels, datasets, strict=True):
        for colour, (series, rows) in enumerate(grouped(points, lambda row: row.series).items()):
            measured = {
                row.x or 0: figure
                for row in sorted(rows, key=lambda row: row.x or 0)
                if (figure := figures.get(Place(row.label, dataset)))
            }
            axes.errorbar(
                list(measured),
                [figure.mean for figure in measured.values()],
                [figure.spread or 0 for figure in measured.values()],
                fmt=f"C{colour}o-",
                markersize=4,
                label=printable(series),
            )
        for row in levels:
            if figure := figures.get(Place(row.label, dataset)):
                axes.axhline(figure.mean, color="grey", linestyle="--", label=printable(row.label))
        if ticks[0] > 0 and ticks[-1] >= 16 * ticks[0]:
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
    picture.legend(lines.values(), lines, loc="outside lower center", ncols=min(len(panels), 3))
    return picture


def _heat_map(rows: list[Row], figures: dict[Place, Figure], baseline: str) -> Picture:
    """Each row's gain relative to the baseline's accuracy, as in TPT's paper; else accuracy."""
    datasets = list(dict.fromkeys(p.dataset for p in figures if "average" not in p.dataset.lower()))

    def accuracies(label: str) -> np.ndarray:
        cells = (figures.get(Place(label, dataset)) for dataset in datasets)
        return np.array([figure.mean if figure else np.nan for figure in cells])

    labels = [row.label for row in rows if row.label != baseline]
    values, base = np.stack([accuracies(label) for label in labels]), accuracies(baseline)
    if relative := bool((base > 0).all()):
        values = 100 * (values - base) / base
    values = np.column_stack([values, [fmean(row) for row in values]])
    limit = np.nanmax(np.abs(values)) or 1.0

    picture, (axes,) = _panels(1, size=(4.5 + 0.6 * len(datasets), 2.4 + 0.32 * len(labels)))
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
    picture.colorbar(image, label=meaning)
    return picture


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


def _reliability(ranked: dict[str, list[Entry]], baseline: str) -> Picture:
    picture, panels = _panels(len(ranked), size=(3.8, 4.4))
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
    return picture


def _panels(count: int, size: tuple[float, float] = (3.6, 3.1)) -> tuple[Picture, Sequence[Axes]]:
    down = math.ceil(count / MOST_PANELS_ACROSS)
    across = math.ceil(count / down)
    picture = Picture(figsize=(size[0] * across, size[1] * down + 0.8), layout="constrained")
    return picture, [picture.add_subplot(down, across, index + 1) for index in range(count)]


def _save(picture: Picture, path: Path) -> Path:
    buffer = io.BytesIO()
    picture.savefig(buffer, format="png", dpi=120, bbox_inches="tight")
    write_atomically(path, buffer.getvalue())
    return path
