"""Each row's gain over its sheet's baseline, on the images that both saw."""

import logging
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

from cliptune.errors import CliptuneError
from cliptune.grouping import grouped
from cliptune.report.table import Table

from .estimates import Estimate, Gain
from .paired import compare_runs
from .sheet import Entry, Sheet

logger = logging.getLogger(__name__)


def add_gains(sheets: Iterable[Sheet]) -> None:
    for sheet in sheets:
        for column in grouped(sheet.entries, lambda entry: entry.column).values():
            baselines = {entry.seed: entry for entry in column if entry.row.label == sheet.baseline}
            if not baselines:
                _warn_of_missing_baseline(sheet, column[0])
                continue
            # A baseline that does not depend on the seed is run once.
            first = baselines[min(baselines)]
            for entry in column:
                if entry.row.label != sheet.baseline:
                    _pair(entry, baselines.get(entry.seed, first))


def _pair(entry: Entry, baseline: Entry) -> None:
    try:
        entry.gain = compare_runs(baseline.run.folder, entry.run.folder).gain
        entry.baseline_seed = baseline.seed
    except CliptuneError as error:
        logger.warning("No paired gain for %s, seed %s: %s", entry.row.label, entry.seed, error)


def _warn_of_missing_baseline(sheet: Sheet, entry: Entry) -> None:
    cause = (
        f"there is no finished run of the baseline row, {sheet.baseline}"
        if sheet.baseline
        else f"the protocol {sheet.name} names no `baseline`"
    )
    logger.warning("No paired gains on %s with %s: %s.", entry.tested_on, entry.backbone, cause)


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


def gain_tables(sheet: Sheet) -> Iterator[Table]:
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
