"""Chooses the pictures that a sheet has the runs for."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from cliptune.errors import CliptuneError

from . import drawing
from .canvas import save, users_text
from .paired import Comparison, compare_runs
from .runs import PREDICTIONS_FILE
from .sheet import Entry, Sheet, grouped
from .tables import Place, make_tables, measure
from .wording import printable, without_paths

logger = logging.getLogger(__name__)

FONT_SIZE = 9


@users_text(FONT_SIZE)
def write_plots(sheet: Sheet, folder: Path, prefix: str) -> list[Path]:
    written = []
    for backbone, entries in grouped(sheet.entries, lambda entry: entry.backbone).items():
        part = Sheet(sheet.name, sheet.title, entries, sheet.baseline)
        for kind, figure in _pictures(part):
            figure.suptitle(printable(without_paths(f"{sheet.title}: {backbone}")))
            name = re.sub(r"[^\w.@-]+", "-", f"{prefix}_{_file_name(backbone, sheet)}_{kind}")
            written.append(save(figure, folder / f"{name}.png"))
    return written


@users_text(FONT_SIZE)
def write_class_gain_plot(comparison: Comparison, path: Path) -> None:
    save(drawing.class_gains({"Run B over run A": comparison}), path)


def _file_name(backbone: str, sheet: Sheet) -> str:
    """Without its path; numbered, if another backbone's has the same end."""
    name, backbones = without_paths(backbone), dict.fromkeys(one.backbone for one in sheet.entries)
    namesakes = [other for other in backbones if without_paths(other) == name]
    return name[-60:] + (f"-{namesakes.index(backbone) + 1}" if len(namesakes) > 1 else "")


def _pictures(sheet: Sheet) -> Iterator[tuple[str, Figure]]:
    rows = list(dict.fromkeys(entry.row for entry in sheet.entries))
    # Of base and new classes, the harmonic mean is drawn.
    scores = {
        Place(place.method, place.dataset + " (H)" * bool(place.part)): score
        for table in make_tables(sheet)
        if not table.subject.startswith("groups")
        for place, score in table.scores.items()
        if place.part in ("", "H")
    }
    for axis, points in grouped(rows, lambda row: row.axis).items():
        if len({row.x for row in points}) > 1 and scores:
            levels = [row for row in rows if not row.axis and row.label == sheet.baseline]
            yield f"curves_{axis.lower()}", drawing.curves(points, levels, scores)
    if len({row.source for row in rows} - {""}) > 1 and scores:
        yield "transfer", drawing.heat_map(rows, scores, sheet.baseline)

    ranked = _ranked_by_test_set(sheet)
    if gains := dict(_gains_of_the_best(ranked, sheet.baseline)):
        yield "class_gain", drawing.class_gains(gains)
    if ranked:
        yield "reliability", drawing.reliability(ranked, sheet.baseline)


def _ranked_by_test_set(sheet: Sheet) -> dict[str, list[Entry]]:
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
                logger.warning("No per-class gain for %s: %s", name, error)
            else:
                lines = name, f"{best.row.label} over {baseline}"
                yield "\n".join(map(printable, lines)), comparison
