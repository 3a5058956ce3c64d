"""A report as text for the terminal, Markdown, CSV or LaTeX. A user's text stays text in each."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tabulate import LATEX_ESCAPE_RULES, tabulate

from .comparability import mixed_columns
from .gains import gains_over_seeds
from .paired import Comparison
from .records import report_csv
from .sheet import Sheet, grouped
from .tables import AVERAGE, COSTS, LOWER_IS_BETTER, Place, Score, Table, make_tables
from .wording import printable, without_paths

MOST_RUN_NOTES = 6
_GAIN_INTERVAL = "[{:+z.2f}, {:+z.2f}]"
_LATEX = {
    **LATEX_ESCAPE_RULES,
    # Braced, or the \\ that ends the line above would take them as its own arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


class _Grid(NamedTuple):
    """A table as text. Its first `stubs` columns name the rows."""

    caption: str
    rows: list[list[str]]
    stubs: int
    best: frozenset[tuple[int, int]] = frozenset()  # Rows and columns.


def render(
    sheets: Sequence[Sheet], style: str, metric: str = "accuracy", intervals: bool = False
) -> str:
    """`style` is "terminal", "markdown", "latex" or "csv"."""
    if style == "csv":
        return report_csv(sheets, metric)
    write = {"terminal": _terminal, "markdown": _markdown, "latex": _latex}[style]
    blocks: list[str] = []
    for sheet in sheets:
        if tables := make_tables(sheet, metric):
            grids = [_grid(table, metric, intervals) for table in tables]
            grids += _gain_grids(sheet)
            blocks += write(sheet.title, grids, list(_notes(sheet, tables, intervals)))
    return "\n\n".join(blocks) + "\n"


def render_comparison(comparison: Comparison, first: str, second: str) -> str:
    rows = [["", "Images", "A (%)", "B (%)", "Fixed", "Broken", "Gain", "95% interval", "p"]]
    for name, part in [("All", comparison), *comparison.by_group().items()]:
        rows.append(
            [
                *(name, str(len(part.pairs)), *(f"{value:.2f}" for value in part.accuracies)),
                *(str(part.fixed), str(part.broken), f"{part.gain:+z.2f}"),
                _GAIN_INTERVAL.format(*part.gain_interval),
                f"{part.p_value:.3g}",
            ]
        )
    return (
        f"A: {printable(first)}\nB: {printable(second)}\n\n"
        f"{laid_out(rows)}\n\n"
        "Fixed: wrong in A, right in B. Broken: the reverse. p: McNemar's exact test, two-sided."
    )


def _grid(table: Table, metric: str, intervals: bool) -> _Grid:
    unit = COSTS.get(metric, "%")
    caption = ", ".join(filter(None, [table.backbone, table.subject])) + f": {metric} ({unit})"
    lines: dict[tuple[str, ...], list[Place]] = {}
    if not any(place.part for place in table.scores):
        stubs = ["Method"]
        for method in dict.fromkeys(place.method for place in table.scores):
            lines[method,] = [Place(method, column) for column in table.columns]
    else:
        stubs, by_dataset = ["Dataset", "Method"], grouped(table.scores, lambda one: one.dataset)
        for dataset in sorted(by_dataset, key=lambda dataset: dataset == AVERAGE):
            for method in dict.fromkeys(place.method for place in by_dataset[dataset]):
                lines[dataset, method] = [Place(method, dataset, part) for part in table.columns]

    def cell(place: Place) -> str:
        return _cell(table.scores[place], intervals, metric) if place in table.scores else "-"

    best = set(_best_places(table, metric))
    marked = frozenset(
        (row, column)
        for row, places in enumerate(lines.values(), start=1)
        for column, place in enumerate(places, start=len(stubs))
        if place in best
    )
    body = [[*names, *map(cell, places)] for names, places in lines.items()]
    return _Grid(caption, [[*stubs, *table.columns], *body], len(stubs), marked)


def _best_places(table: Table, metric: str) -> Iterator[Place]:
    """Among two or more, as printed. Methods that saw other images have a contest of their own."""
    scores, pick = table.scores, min if metric in LOWER_IS_BETTER else max
    for places in grouped(scores, lambda one: (one[1:], scores[one].saw_other_images)).values():
        printed = [float(_number(scores[place].mean, metric)) for place in places]
        if len(places) > 1:
            yield from (
                one for one, mean in zip(places, printed, strict=True) if mean == pick(printed)
            )


def _number(value: float, metric: str) -> str:
    return f"{value:.4f}" if metric == "seconds_per_image" else f"{value:.2f}"


def _gain_grids(sheet: Sheet) -> Iterator[_Grid]:
    header = ["Dataset", "Method", "Seed", "Images", "Baseline (%)", "Method (%)"]
    header += ["Fixed", "Broken", "Gain", "95% interval"]
    for backbone, entries in grouped(sheet.entries, lambda entry: entry.backbone).items():
        body = [
            [
                *(entry.tested_on, entry.row.label, str(entry.seed), str(gain.images)),
                *(f"{gain.baseline_accuracy:.2f}", f"{gain.accuracy:.2f}"),
                *(str(gain.fixed), str(gain.broken), f"{gain.points:+z.2f}"),
                _GAIN_INTERVAL.format(*gain.interval),
            ]
            for column in grouped(entries, lambda entry: entry.tested_on).values()
            for row in grouped(column, lambda entry: entry.row.label).values()
            for entry in sorted(row, key=lambda entry: entry.seed)
            if (gain := entry.gain)
        ]
        if body:
            yield _Grid(f"{backbone}: paired gain over {sheet.baseline}", [header, *body], stubs=3)
        pooled = [
            [
                *(one.entries[0].tested_on, one.entries[0].row.label, str(len(one.entries))),
                *(
                    f"{one.points:+z.2f}",
                    _GAIN_INTERVAL.format(*one.interval),
                    f"{one.p_value:.3g}",
                ),
            ]
            for one in gains_over_seeds(entries)
        ]
        if pooled:
            names = ["Dataset", "Method", "Seeds", "Mean gain", "95% interval", "p"]
            caption = f"{backbone}: gain over {sheet.baseline}, paired t-test over the seeds"
            yield _Grid(caption, [names, *pooled], stubs=2)


def _cell(score: Score, intervals: bool, metric: str) -> str:
    parts = [
        _number(score.mean, metric) + "*" * (not score.official) + "+" * score.saw_other_images
    ]
    if score.spread is not None:
        parts.append(f"± {_number(score.spread, metric)}")
    if intervals and score.interval:
        parts.append("[{:.1f}, {:.1f}]".format(*score.interval))
    if score.published is not None:
        parts.append(f"({score.published:.2f}, {score.difference:+z.2f})")
    return " ".join(parts)


def _notes(sheet: Sheet, tables: list[Table], intervals: bool) -> Iterator[str]:
    scores = [score for table in tables for score in table.scores.values()]
    yield from mixed_columns(sheet).values()
    if counts := sorted({len(score.by_seed) for score in scores} - {0, 1}):
        seeds = " or ".join(map(str, counts))
        yield f"Mean ± sample standard deviation over {seeds} seeds; without ±, one seed."
    if intervals:
        yield "In square brackets: the 95% Wilson interval over the test images."
    if papers := sorted({score.source for score in scores} - {""}):
        yield f"In parentheses: the published figure ({', '.join(papers)}), and ours minus it."
    else:
        yield "No published figures: they appear only for a paper's backbone, data and settings."
    if not all(score.official for score in scores):
        yield "A * marks a result that is not on a benchmark's whole official data."
    if any(score.saw_other_images for score in scores):
        yield (
            "A + after a result marks a method that saw other test images, as a stream or all at "
            "once. It does not compare with those that did not."
        )
    if any(entry.gain for entry in sheet.entries):
        yield (
            "Paired gains are in points, on the images that both runs saw, against the baseline's "
            "run with the same seed or else its first. Fixed: wrong in the baseline, right in the "
            "method. Broken: the reverse."
        )
    if any(table.backbone == "toy" for table in tables):
        yield "The toy backbone's figures say nothing about CLIP."
    said = dict.fromkeys(n for entry in sheet.entries for n in entry.run.results.get("notes", ()))
    yield from list(said)[:MOST_RUN_NOTES]
    if len(said) > MOST_RUN_NOTES:
        yield f"The runs' results.json files hold {len(said) - MOST_RUN_NOTES} more notes."


def laid_out(
    rows: Iterable[Iterable[object]],
    escape: Callable[[str], str] = printable,
    style: str = "simple",
) -> str:
    """A table whose first row is its header."""
    escaped = [[escape(str(cell)) for cell in row] for row in rows]
    return tabulate(escaped, headers="firstrow", tablefmt=style, disable_numparse=True)


def _terminal(title: str, grids: list[_Grid], notes: list[str]) -> Iterator[str]:
    yield printable(title)
    for grid in grids:
        yield printable(grid.caption)
        for columns in _column_blocks(grid, shutil.get_terminal_size((120, 24)).columns):
            yield laid_out([[row[c] for c in columns] for row in grid.rows])
    yield "\n".join(map(printable, notes))


def _column_blocks(grid: _Grid, width: int) -> list[list[int]]:
    """Splits a table that would wrap into several, each with the columns that name the rows."""
    header, *body = grid.rows
    widths = [max(len(h) + 2, *(len(row[c]) for row in body)) + 2 for c, h in enumerate(header)]
    stubs = list(range(grid.stubs))
    blocks: list[list[int]] = []
    for column in range(grid.stubs, len(widths)):
        if not blocks or sum(widths[c] for c in (*blocks[-1], column)) > width:
            blocks.append([*stubs])
        blocks[-1].append(column)
    return blocks


def _markdown(title: str, grids: list[_Grid], notes: list[str]) -> Iterator[str]:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~#$@]|:(?=//)|^[-+]", r"\\\g<0>", printable(text))

    yield f"# {escape(title)}"
    for grid in grids:
        yield f"## {escape(grid.caption)}"
        yield laid_out(grid.rows, escape, "github")
    yield "\n".join(f"- {escape(note)}" for note in notes)


def _latex(title: str, grids: list[_Grid], notes: list[str]) -> Iterator[str]:
    def escape(text: str) -> str:
        return printable(text).translate(str.maketrans(_LATEX))

    labels: Counter[str] = Counter()
    yield r"% It needs \usepackage{booktabs}."
    for grid in grids:
        caption = without_paths(f"{title}. {grid.caption}")
        label = re.sub(r"[^a-z0-9]+", "-", caption.lower()).strip("-")
        labels[label] += 1
        label += f"-{labels[label]}" if labels[label] > 1 else ""
        lines = [
            " & ".join(
                rf"\textbf{{{escape(cell)}}}" if (row, column) in grid.best else escape(cell)
                for column, cell in enumerate(cells)
            )
            + r" \\"
            for row, cells in enumerate(grid.rows)
        ]
        columns = "l" * grid.stubs + "r" * (len(grid.rows[0]) - grid.stubs)
        yield "\n".join(
            [
                *(r"\begin{table}", r"\centering", rf"\caption{{{escape(caption)}}}"),
                *(rf"\label{{tab:{label}}}", rf"\begin{{tabular}}{{{columns}}}"),
                *(r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"),
                *(r"\end{tabular}", r"\end{table}"),
            ]
        )
    yield " ".join(escape(without_paths(note)) for note in notes)
