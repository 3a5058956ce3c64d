"""A report as text for the terminal, Markdown, LaTeX or CSV, and its files."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cliptune.files import write_files
from cliptune.grouping import grouped
from cliptune.report.table import Best, Table, in_markdown
from cliptune.report.wording import printable, without_paths
from cliptune.spreadsheet import to_csv

from .estimates import Estimate
from .gains import gain_tables, gains_over_seeds
from .notes import PUBLISHED, UNPUBLISHED, mixed_columns, notes_on
from .scores import AVERAGE, COSTS, LOWER_IS_BETTER, Block, Place, Score, score_blocks
from .sheet import Entry, ResultsTable

logger = logging.getLogger(__name__)

FILES = {"markdown": "report.md", "csv": "report.csv", "latex": "report.tex"}
CSV_COLUMNS = (
    *("protocol", "backbone", "method", "dataset", "part", "metric", "mean", "std", "seeds"),
    *("ci95_low", "ci95_high", "official_data", "published", "difference", "source", "note"),
    "saw_other_images",
)

Record = dict[str, object]


def write_report(
    sheets: Sequence[ResultsTable], folder: Path, metric: str = "accuracy", intervals: bool = False
) -> None:
    from .plots import write_plots  # Matplotlib, which a printed report need not wait for.

    texts = {folder / FILES[style]: render(sheets, style, metric, intervals) for style in FILES}
    write_files(texts, replaces=_is_report)
    plots = []
    for name, namesakes in grouped(sheets, lambda sheet: sheet.name).items():
        for number, sheet in enumerate(namesakes, start=1):
            plots += write_plots(sheet, folder, name if number == 1 else f"{name}-{number}")
    logger.info("Wrote %s and %d plots to %s", ", ".join(FILES.values()), len(plots), folder)


def _is_report(path: Path) -> bool:
    marks = PUBLISHED, UNPUBLISHED, ",".join(CSV_COLUMNS[:9])
    return any(mark.encode() in path.read_bytes() for mark in marks)


def render(
    sheets: Sequence[ResultsTable], style: str, metric: str = "accuracy", intervals: bool = False
) -> str:
    """`style` is "terminal", "markdown", "latex" or "csv"."""
    if style == "csv":
        return _csv(sheets, metric)
    write = {"terminal": _terminal, "markdown": _markdown, "latex": _latex}[style]
    paragraphs: list[str] = []
    for sheet in sheets:
        if blocks := score_blocks(sheet, metric):
            tables = [*(_table(block, metric, intervals) for block in blocks), *gain_tables(sheet)]
            paragraphs += write(sheet.title, tables, list(notes_on(sheet, blocks, intervals)))
    return "\n\n".join(paragraphs) + "\n"


def _terminal(title: str, tables: list[Table], notes: list[str]) -> list[str]:
    return [printable(title), *map(Table.terminal, tables), "\n".join(map(printable, notes))]


def _markdown(title: str, tables: list[Table], notes: list[str]) -> list[str]:
    listed = "\n".join(f"- {in_markdown(note)}" for note in notes)
    return [f"# {in_markdown(title)}", *map(Table.markdown, tables), listed]


def _latex(title: str, tables: list[Table], notes: list[str]) -> Iterator[str]:
    labels: Counter[str] = Counter()
    yield r"% It needs \usepackage{booktabs,graphicx}." + f" {UNPUBLISHED}" * (UNPUBLISHED in notes)
    notes = [without_paths(note) for note in notes if note != UNPUBLISHED]
    for table in tables:
        caption = without_paths(f"{title}. {table.caption}")
        label = re.sub(r"[^a-z0-9]+", "-", caption.lower()).strip("-")
        labels[label] += 1
        label += f"-{labels[label]}" if labels[label] > 1 else ""
        yield replace(table, caption=caption).latex(label, notes)


def _table(block: Block, metric: str, intervals: bool) -> Table:
    """A line for each method; or, where the columns are parts, for each dataset and method."""
    stubs = ["Dataset", "Method"] if block.subject else ["Method"]
    best = set(_best_places(block.scores, metric))
    by_dataset = grouped(block.scores, lambda place: place.dataset if block.subject else "")
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for dataset in sorted(by_dataset, key=lambda dataset: dataset == AVERAGE):
        for place in by_dataset[dataset]:
            cell = _cell(block.scores[place], intervals, metric)
            line = lines.setdefault((dataset, place.method)[-len(stubs) :], {})
            line[place.part or place.dataset] = Best(cell) if place in best else cell
    rows = [[*names, *(line.get(c, "-") for c in block.columns)] for names, line in lines.items()]
    about = ", ".join(filter(None, [block.backbone, block.subject]))
    caption = f"{about}: {metric} ({COSTS.get(metric, '%')})"
    return Table([*stubs, *block.columns], rows, caption, len(stubs))


def _best_places(scores: dict[Place, Score], metric: str) -> Iterator[Place]:
    """Among two or more, as printed. Methods that saw other images have a contest of their own."""
    pick = min if metric in LOWER_IS_BETTER else max
    for places in grouped(scores, lambda one: (one[1:], scores[one].saw_other_images)).values():
        printed = [float(_number(scores[place].mean, metric)) for place in places]
        if len(places) > 1:
            yield from (
                one for one, mean in zip(places, printed, strict=True) if mean == pick(printed)
            )


def _number(value: float, metric: str) -> str:
    return f"{value:.4f}" if metric == "seconds_per_image" else f"{value:.2f}"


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


def _csv(sheets: Sequence[ResultsTable], metric: str) -> str:
    """One figure a line."""
    records = [record for sheet in sheets for record in (*_scores(sheet, metric), *_gains(sheet))]
    table = Table.of_records([dict.fromkeys(CSV_COLUMNS) | record for record in records])
    return to_csv([table.header or CSV_COLUMNS, *table.rows], decimals=4)


def _scores(sheet: ResultsTable, metric: str) -> Iterator[Record]:
    mixed = mixed_columns(sheet)
    notes = {(e.backbone, e.heading, e.half): mixed.get(e.column) for e in sheet.entries}
    for block in score_blocks(sheet, metric):
        for place, score in block.scores.items():
            values = (
                *(sheet.name, block.backbone, *place, metric),
                *(score.mean, score.spread, len(score.by_seed) or None),
                *(score.interval or (None, None)),
                *(score.official, score.published, score.difference, score.source),
                notes.get((block.backbone, place.dataset, place.part)),
                score.saw_other_images,
            )
            yield dict(zip(CSV_COLUMNS, values, strict=True))


def _gains(sheet: ResultsTable) -> Iterator[Record]:
    def record(entry: Entry, metric: str, seeds: int, points: Estimate) -> Record:
        names = sheet.name, entry.backbone, entry.row.label, entry.heading, entry.half
        values = *names, metric, points.value, None, seeds, points.low, points.high
        return dict(zip(CSV_COLUMNS, values, strict=False), baseline=sheet.baseline)

    for entry in sheet.entries:
        if gain := entry.gain:
            yield record(entry, "paired_gain", 1, gain.points) | {
                "seed": entry.seed,
                "baseline_seed": entry.baseline_seed,
                "images": gain.images,
                "baseline_accuracy": gain.accuracies[0],
                "accuracy": gain.accuracies[1],
                "fixed": gain.fixed,
                "broken": gain.broken,
            }
    for entry, seeds, points, p_value in gains_over_seeds(sheet.entries):
        yield record(entry, "paired_gain_over_seeds", seeds, points) | {"p_value": p_value}
