"""Sets --approximate beside finished exact runs, for docs/performance.md.

    python scripts/measure_approximate.py RUN... > approximate.csv

The cache is off; keep the machine idle. The exact method takes its turn on a few of the images, as
its work is the same for each. The default caution runs in fp32 and, if that is another, in the
device's fastest precision. At the other cautions the views come from the cache, and each is charged
at its measured cost.
"""

import csv
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from cliptune.engine.run.job import Job
from cliptune.report.runs import CONFIG_FILE, read_predictions
from cliptune.research import jobs

OTHER_CAUTIONS = (0.25, 0.5, 2.0)
TIMED_EXACTLY = 4


def build(run: Path, *overrides: Any) -> Any:
    return jobs.build(Job(config_file=str(run / CONFIG_FILE), overrides=overrides))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def answer(trainer: Any, item: Any) -> int:
    return int(next(trainer.score([item])).logits.argmax())


def rows(run: Path) -> Iterator[dict[str, Any]]:
    on = ("APPROXIMATE.ENABLED", True)
    in_fp32 = (*on, "APPROXIMATE.FASTEST_PREC", False)
    exact, rough, fastest = (build(run, "CACHE.ENABLED", False, *way) for way in ((), in_fp32, on))
    cached, items = build(run, *in_fp32), exact.test_items()
    outcomes: dict[Any, list[tuple[int, float]]] = {rough: []}
    if fastest.precision != rough.precision:
        outcomes[fastest] = []
    theirs = np.array([row.prediction for row in read_predictions(run)])

    def views_of(trainer: Any, item: Any, count: int) -> Any:
        return trainer.view_encoder.first_views(trainer.prepare(trainer.dataset.read(item)), count)

    # These also make the text passes that every image shares.
    untuned = np.array([int(cached.untuned_logits(views_of(cached, i, 1)).argmax()) for i in items])
    for trainer in outcomes:
        trainer.untuned_logits(views_of(trainer, items[0], 1))
    answer(exact, items[0])
    count = exact.view_maker.count
    seconds_a_view = timed(partial(views_of, rough, items[0], count))[1] / count

    exact_seconds = []
    for at, item in enumerate(items):
        for trainer, so_far in outcomes.items():
            so_far.append(timed(partial(answer, trainer, item)))
        if at % (len(items) // TIMED_EXACTLY) == 0:
            again, seconds = timed(partial(answer, exact, item))
            assert again == theirs[at], f"{run} has another answer for {item.impath}"
            exact_seconds.append(seconds)

    def row(trainer: Any, outcomes: list[tuple[int, float]], charge: float) -> dict[str, Any]:
        ours, seconds = map(np.array, zip(*outcomes, strict=True))
        views = fmean(trainer.approximation.take_views_used(len(items)))
        return {
            "method": type(exact).__name__,
            "dataset": exact.dataset.name,
            "precision": trainer.precision.name,
            "caution": trainer.approximation.caution,
            "images": len(items),
            "exact_seconds": fmean(exact_seconds),
            "seconds": seconds.mean() + views * charge,
            "views": views,
            "same": (ours == theirs).sum(),
            "changed": (theirs != untuned).sum(),
            "changes_kept": ((ours == theirs) & (theirs != untuned)).sum(),
            "exact_right": (theirs == [item.label for item in items]).sum(),
            "right": (ours == [item.label for item in items]).sum(),
        }

    for trainer, so_far in outcomes.items():
        yield row(trainer, so_far, charge=0)
    for cached.approximation.caution in OTHER_CAUTIONS:
        yield row(cached, [timed(partial(answer, cached, item)) for item in items], seconds_a_view)


if __name__ == "__main__":
    writer = csv.writer(sys.stdout)
    for number, found in enumerate(one for run in sys.argv[1:] for one in rows(Path(run))):
        writer.writerows([found.values()] if number else [found, found.values()])
        sys.stdout.flush()
