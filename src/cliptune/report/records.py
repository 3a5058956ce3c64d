"""A report as CSV, with one figure a line."""

from collections.abc import Iterator, Sequence

from .comparability import mixed_columns
from .gains import gains_over_seeds
from .sheet import Entry, Sheet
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
            yield _place(sheet, entry) | {
                "metric": "paired_gain",
                "mean": gain.pop("points"),
                "seeds": 1,
                "ci95_low": low,
                "ci95_high": high,
                "seed": entry.seed,
                **gain,
            }
    for pooled in gains_over_seeds(sheet.entries):
        yield _place(sheet, pooled.entries[0]) | {
            "metric": "paired_gain_over_seeds",
            "mean": pooled.points,
            "seeds": len(pooled.entries),
            "ci95_low": pooled.interval[0],
            "ci95_high": pooled.interval[1],
            "p_value": pooled.p_value,
        }


def _place(sheet: Sheet, entry: Entry) -> Record:
    names = sheet.name, entry.backbone, entry.row.label, entry.dataset, entry.half
    return dict(zip(COLUMNS, names, strict=False)) | {"baseline": sheet.baseline}


def _rounded(value: object) -> object:
    return round(value, 4) if isinstance(value, float) else value
