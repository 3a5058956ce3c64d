"""Each row's gain over its sheet's baseline, on the images that both saw."""

import logging
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

from cliptune.errors import CliptuneError

from .paired import compare_runs
from .sheet import Entry, Gain, Sheet, grouped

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
                    entry.gain = _gain(entry, baselines.get(entry.seed, first))


def _gain(entry: Entry, baseline: Entry) -> Gain | None:
    try:
        both = compare_runs(baseline.run.folder, entry.run.folder)
    except CliptuneError as error:
        logger.warning("No paired gain for %s, seed %s: %s", entry.row.label, entry.seed, error)
        return None
    return Gain(
        baseline.seed,
        len(both.pairs),
        *both.accuracies,
        both.fixed,
        both.broken,
        both.gain,
        both.gain_interval,
    )


def _warn_of_missing_baseline(sheet: Sheet, entry: Entry) -> None:
    cause = (
        f"there is no finished run of the baseline row, {sheet.baseline}"
        if sheet.baseline
        else f"the protocol {sheet.name} names no `baseline`"
    )
    logger.warning("No paired gains on %s with %s: %s.", entry.tested_on, entry.backbone, cause)


class GainOverSeeds(NamedTuple):
    entries: list[Entry]
    points: float
    interval: tuple[float, float]
    p_value: float


def gains_over_seeds(entries: Iterable[Entry]) -> Iterator[GainOverSeeds]:
    """Student's t on each row's gains. It covers the shots and the views, and not the images."""
    paired = (entry for entry in entries if entry.gain)
    for seeds in grouped(paired, lambda entry: (entry.column, entry.row.label)).values():
        points = [entry.gain.points for entry in seeds if entry.gain]
        if len(set(points)) > 1:  # Without a spread there is no test.
            from scipy.stats import ttest_1samp

            test = ttest_1samp(points, 0)
            low, high = map(float, test.confidence_interval())
            yield GainOverSeeds(seeds, fmean(points), (low, high), float(test.pvalue))
