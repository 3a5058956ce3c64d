"""Each row's gain over its sheet's baseline, on the images that both saw."""

import logging
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

from cliptune.errors import CliptuneError
from cliptune.grouping import grouped
from cliptune.report.table import Table

from .collect import BASELINE
from .estimates import Estimate, Gain
from .paired import compare_runs
from .sheet import Entry, ResultsTable

logger = logging.getLogger(__name__)


def add_gains(sheets: Iterable[ResultsTable]) -> None:
    """What is not paired seed for seed is said at once, and in the report."""
    for sheet in sheets:
        for column in grouped(sheet.entries, lambda entry: entry.column).values():
            for note in _pair_column(sheet, column):
                logger.warning("%s", note)
                sheet.notes.append(note)


def _pair_column(sheet: ResultsTable, column: list[Entry]) -> Iterator[str]:
    where = f"on {column[0].tested_on} with {column[0].backbone}"
    rows = grouped(column, lambda entry: entry.row.label)
    # Its row is named by its settings too, if those differ in another column.
    variants = [label for label in rows if label.startswith(f"{sheet.baseline} (")]
    is_renamed = sheet.baseline not in rows and len(variants) == 1 and sheet.baseline == BASELINE
    baselines = {
        one.seed: one for one in rows.pop(variants[0] if is_renamed else sheet.baseline, ())
    }
    if not baselines:
        cause = (
            f"there is no finished run of the baseline row, {sheet.baseline}"
            if sheet.baseline
            else f"the protocol {sheet.name} names no `baseline`"
        )
        yield f"No paired gains {where}: {cause}."
        return
    first = baselines[min(baselines)]
    for label, entries in rows.items():
        for entry in entries:
            baseline = baselines.get(entry.seed, first)
            try:
                entry.gain = compare_runs(baseline.run.folder, entry.run.folder).gain
                entry.baseline_seed = baseline.seed
            except CliptuneError as error:
                yield f"No paired gain for {label}, seed {entry.seed}: {error}"
        used = {baselines.get(entry.seed, first).seed for entry in entries}
        if unused := sorted(baselines.keys() - used):
            yield (
                f"The paired gains of {label} {where} leave out {_seeds(unused)} of "
                f"{sheet.baseline}, for which {label} has no finished run."
            )
        # A baseline that does not depend on the seed is run once, and serves every seed.
        is_seeded = len(baselines) > 1 or first.run.trains
        if is_seeded and (alone := sorted({entry.seed for entry in entries} - baselines.keys())):
            yield (
                f"{sheet.baseline} has no finished run of {_seeds(alone)} {where}, so there "
                f"{label} is paired with its seed {first.seed}."
            )


def _seeds(seeds: list[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"


class GainOverSeeds(NamedTuple):
    first: Entry
    seeds: int
    points: Estimate
    p_value: float


def gains_over_seeds(entries: Iterable[Entry]) -> Iterator[GainOverSeeds]:
    """Student's t on each row's gains. It covers the shots and the views, and not the images."""
    paired = (entry for entry in entries if entry.gain)
    for seeds in grouped(paired, lambda entry: (entry.column, entry.row.label)).values():
        points = [entry.gain.points.value for entry in seeds if entry.gain]
        if len(set(points)) > 1:  # Without a spread there is no test.
            from scipy.stats import ttest_1samp

            test = ttest_1samp(points, 0)
            mean = Estimate(fmean(points), *map(float, test.confidence_interval()))
            yield GainOverSeeds(seeds[0], len(seeds), mean, float(test.pvalue))


def gain_tables(sheet: ResultsTable) -> Iterator[Table]:
    for backbone, part in sheet.by_backbone().items():
        by_seed = [
            {**_names(entry), "Seed": entry.seed, **gain_cells(entry.gain, "Baseline", "Method")}
            for column in grouped(part.entries, lambda entry: entry.tested_on).values()
            for row in grouped(column, lambda entry: entry.row.label).values()
            for entry in sorted(row, key=lambda entry: entry.seed)
            if entry.gain
        ]
        if by_seed:
            yield Table.of_records(by_seed, f"{backbone}: paired gain over {sheet.baseline}", 3)
        pooled = [
            {**_names(entry), "Seeds": seeds, **_points("Mean gain", points), "p": f"{p:.3g}"}
            for entry, seeds, points, p in gains_over_seeds(part.entries)
        ]
        if pooled:
            caption = f"{backbone}: gain over {sheet.baseline}, paired t-test over the seeds"
            yield Table.of_records(pooled, caption, 2)


def gain_cells(gain: Gain, first: str, second: str) -> dict[str, Any]:
    return {
        "Images": gain.images,
        f"{first} (%)": f"{gain.accuracies[0]:.2f}",
        f"{second} (%)": f"{gain.accuracies[1]:.2f}",
        "Fixed": gain.fixed,
        "Broken": gain.broken,
        **_points("Gain", gain.points),
    }


def _names(entry: Entry) -> dict[str, str]:
    return {"Dataset": entry.tested_on, "Method": entry.row.label}


def _points(heading: str, points: Estimate) -> dict[str, str]:
    interval = f"[{points.low:+z.2f}, {points.high:+z.2f}]"
    return {heading: f"{points.value:+z.2f}", "95% interval": interval}
