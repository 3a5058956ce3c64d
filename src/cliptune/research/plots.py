"""Draws the plots that a sheet has the runs for."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from cliptune.errors import CliptuneError
from cliptune.grouping import grouped
from cliptune.report.canvas import GAIN_COLOUR, LOSS_COLOUR, draw_reliability, save, users_text
from cliptune.report.runs import PREDICTIONS_FILE, read_predictions
from cliptune.report.wording import printable, without_paths

from .paired import Answers, Comparison, compare_runs
from .scores import AVERAGE, Place, Score, measure, score_blocks
from .sheet import Entry, ResultsTable, Row

logger = logging.getLogger(__name__)

FONT_SIZE = 9
MAX_PANELS_ACROSS = 4
MAX_RELIABILITY_LINES = 4
CLASSES_AT_EACH_END = 10
MAX_NAME_LENGTH = 28


@users_text(FONT_SIZE)
def write_plots(sheet: ResultsTable, folder: Path, prefix: str) -> list[Path]:
    written = []
    for backbone, part in sheet.by_backbone().items():
        for kind, figure in _pictures(part):
            figure.suptitle(printable(without_paths(f"{sheet.title}: {backbone}")))
            name = re.sub(r"[^\w.@-]+", "-", f"{prefix}_{_file_name(backbone, sheet)}_{kind}")
            written.append(save(figure, folder / f"{name}.png"))
    return written


@users_text(FONT_SIZE)
def write_class_gain_plot(comparison: Comparison, path: Path) -> None:
    save(_class_gains({"Run B over run A": comparison}), path)


def _file_name(backbone: str, sheet: ResultsTable) -> str:
    """Without its path; numbered, if another backbone's has the same end."""
    name = without_paths(backbone)
    namesakes = [other for other in sheet.by_backbone() if without_paths(other) == name]
    return name[-60:] + (f"-{namesakes.index(backbone) + 1}" if len(namesakes) > 1 else "")


def _pictures(sheet: ResultsTable) -> Iterator[tuple[str, Figure]]:
    rows = list(dict.fromkeys(entry.row for entry in sheet.entries))
    # Of base and new classes, the harmonic mean is drawn.
    scores = {
        Place(place.method, place.dataset + " (H)" * bool(place.part)): score
        for block in score_blocks(sheet)
        if not block.subject.startswith("groups")
        for place, score in block.scores.items()
        if place.part in ("", "H")
    }
    for axis, points in grouped(rows, lambda row: row.axis).items():
        if len({row.x for row in points}) > 1 and scores:
            levels = [row for row in rows if not row.axis and row.label == sheet.baseline]
            yield f"curves_{axis.lower()}", _curves(points, levels, scores)
    if len({row.source for row in rows} - {""}) > 1 and scores:
        yield "transfer", _heat_map(rows, scores, sheet.baseline)

    ranked = _ranked_by_test_set(sheet)
    if gains := dict(_gains_of_the_best(ranked, sheet.baseline)):
        yield "class_gain", _class_gains(gains)
    if ranked:
        yield "reliability", _reliability(ranked, sheet.baseline)


def _ranked_by_test_set(sheet: ResultsTable) -> dict[str, list[Entry]]:
    """For each test set, the first seed of every row, from the most accurate row down."""
    usable = (e for e in sheet.entries if (e.run.folder / PREDICTIONS_FILE).is_file())
    ranked = {}
    for name, entries in grouped(usable, lambda entry: entry.tested_on).items():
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
                logger.warning("The per-class gain of %s is not drawn. %s", name, error)
            else:
                lines = name, f"{best.row.label} over {baseline}"
                yield "\n".join(map(printable, lines)), comparison


def _curves(points: list[Row], levels: list[Row], scores: dict[Place, Score]) -> Figure:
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


def _heat_map(rows: list[Row], scores: dict[Place, Score], baseline: str) -> Figure:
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


def _class_gains(comparisons: dict[str, Comparison]) -> Figure:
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
    names = [printable(name)[:MAX_NAME_LENGTH] for name, _ in gains]
    colours = [GAIN_COLOUR if gain > 0 else LOSS_COLOUR for _, gain in gains]
    axes.barh(range(len(gains)), [gain for _, gain in gains], color=colours, tick_label=names)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set(title=title, xlabel=meaning)


def _reliability(ranked: dict[str, list[Entry]], baseline: str) -> Figure:
    figure, panels = _panels(len(ranked), size=(3.8, 4.4))
    colours: dict[str, int] = {}
    for axes, (name, entries) in zip(panels, ranked.items(), strict=True):
        chosen = sorted(entries, key=lambda entry: entry.row.label != baseline)
        for entry in chosen[:MAX_RELIABILITY_LINES]:
            bins = Answers(read_predictions(entry.run.folder)).calibration
            colour = f"C{colours.setdefault(entry.row.label, len(colours))}"
            label = f"{printable(entry.row.label)}: ECE {bins.expected_error:.1f}"
            draw_reliability(axes, bins, colour, label)
        axes.set_title(printable(name))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False, fontsize=8)
    return figure


def _panels(count: int, size: tuple[float, float] = (3.6, 3.1)) -> tuple[Figure, Sequence[Axes]]:
    down = math.ceil(count / MAX_PANELS_ACROSS)
    across = math.ceil(count / down)
    figure = Figure(figsize=(size[0] * across, size[1] * down + 0.8), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]
