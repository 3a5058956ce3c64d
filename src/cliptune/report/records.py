"""A report as CSV, with one figure a line."""

from collections.abc import Iterator, Sequence

from .comparability import mixed_columns
from .sheet import Sheet
from .spreadsheet import to_csv
from .tables import make_tables

COLUMNS = (
    *("protocol", "backbone", "method", "dataset", "part", "metric", "mean", "std", "seeds"),
    *("ci95_low", "ci95_high", "official_data", "published", "difference", "source", "note"),
    "saw_other_images",
)

Record = dict[str, object]


def report_csv(sheets: Sequence[Sheet], metric: str) -> str:
    records = [record for sheet in sheets for record in (*_scores(sheet, metric), *_gains(sheet))]
    header = dict.fromkeys([*COLUMNS, *(column for record in records for column in record)])
    return to_csv([header, *([_rounded(r.get(column)) for column in header] for r in records)])


def _scores(sheet: Sheet, metric: str) -> Iterator[Record]:
    notes = _notes(sheet)
    for table in make_tables(sheet, metric):
        for place, score in table.scores.items():
            values = (
                *(sheet.name, table.backbone, *place, metric),
                *(score.mean, score.spread, len(score.by_seed) or None),
                *(score.interval or (None, None)),
                *(score.official, score.published, score.difference, score.source),
                notes.get((table.backbone, place.dataset, place.part)),
                score.saw_other_images,
            )
            yield dict(zip(COLUMNS, values, strict=True))


def _notes(sheet: Sheet) -> dict[tuple[str, str, str], str | None]:
    mixed = mixed_columns(sheet)
    return {(e.backbone, e.dataset, e.half): mixed.get(e.column) for e in sheet.entries}


def _gains(sheet: Sheet) -> Iterator[Record]:
    for entry in sheet.entries:
        if entry.gain:
            gain = entry.gain._asdict()
            low, high = gain.pop("interval")
            yield {
                "protocol": sheet.name,
                "backbone": entry.backbone,
                "method": entry.row.label,
                "dataset": entry.dataset,
                "part": entry.half,
                "metric": "paired_gain",
                "mean": gain.pop("points"),
                "seeds": 1,
                "ci95_low": low,
                "ci95_high": high,
                "seed": entry.seed,
                "baseline": sheet.baseline,
                **gain,
            }


def _rounded(value: object) -> object:
    return round(value, 4) if isinstance(value, float) else value
