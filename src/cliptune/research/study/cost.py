"""Cost? Accuracy against time and memory. The runs share features, so each is timed again."""

import gc
import json
import math
import time
from pathlib import Path
from typing import NamedTuple

from cliptune.engine import Scored
from cliptune.engine.run.job import Job
from cliptune.files import read_text, write_atomically
from cliptune.peak_memory import peak_gigabytes, restart_peak
from cliptune.report.canvas import new_chart
from cliptune.research.estimates import Estimate
from cliptune.research.jobs import build, with_settings
from cliptune.research.paired import Comparison

from .plan import COST_FILE, ZERO_SHOT, Study
from .section import Chart, Section, error_bars, named_rows
from .tuning import ensembles

QUESTION = "Cost?"
COST_FORMAT = 1
SECONDS_OF_TIMING, MAX_IMAGES_TIMED = 5, 32


class Cost(NamedTuple):
    seconds: float  # Of one image.
    gigabytes: float | None


def ask(study: Study) -> Section:
    method = study.method
    jobs = {
        ZERO_SHOT: study.zero_shot(),
        **ensembles(study),
        method: study.job(method),
        **_variants(study),
    }
    runs = study.shared_answers(jobs)
    costs = {name: cost_of(job) for name, job in jobs.items()}
    gains = {name: Comparison(runs[ZERO_SHOT], run) for name, run in runs.items()}
    rows: dict[str, dict] = {
        name: {
            "Accuracy (%)": runs[name].accuracy,
            f"Gain over {ZERO_SHOT}": None if name == ZERO_SHOT else gains[name].gain.points,
            "Seconds an image": cost.seconds,
            "Peak GB": cost.gigabytes,
        }
        for name, cost in costs.items()
    }
    times = costs[method].seconds / costs[ZERO_SHOT].seconds
    finding = (
        f"{method} takes {costs[method].seconds:.3g} s an image, {times:.1f} times zero-shot's. On "
        f"the images that all of these saw, {gains[method].in_words(method, ZERO_SHOT)}"
    )
    caption = f"On {len(runs[method].rows):,} images. Times are with no cache, from a few of them"
    accuracies = {name: run.accuracy for name, run in runs.items()}
    return Section(QUESTION, finding, [named_rows(caption, rows)], [_chart(accuracies, costs)])


def _variants(study: Study) -> dict[str, Job]:
    variants = {}
    for option, values, word in (
        ("N_VIEWS", study.views, "views"),
        ("STEPS", study.steps, "steps"),
    ):
        for value in values if study.has_option(option) else ():
            if value != study.options[option]:
                job = study.job(study.method, {option: value, **study.side_settings})
                variants[f"{study.method}, {value} {word}"] = job
    return variants


def cost_of(job: Job) -> Cost:
    """Kept in the run's folder. What is done once in a run, and not for each image, is left out."""
    file = Path(job.output_dir, COST_FILE)
    if not file.exists():
        write_atomically(file, json.dumps({"format": COST_FORMAT, **_measure(job)._asdict()}))
    stored = json.loads(read_text(file))
    return Cost(stored["seconds"], stored["gigabytes"])


def _measure(job: Job) -> Cost:
    trainer = build(with_settings(job, {"CACHE.ENABLED": False, "DATALOADER.TEST.BATCH_SIZE": 8}))
    items = trainer.test_items()
    is_alone = trainer.evaluation == "independent"  # Otherwise the cost depends on the whole set.
    items = items[:: math.ceil(len(items) / MAX_IMAGES_TIMED)] if is_alone else items
    # An approximate method's work differs from image to image, so all of them count.
    patience = SECONDS_OF_TIMING if is_alone and not trainer.approximation else math.inf
    gc.collect()
    restart_peak()
    list(trainer.score(items[:1]))
    started, done = time.perf_counter(), 0
    for outcome in trainer.score(items):
        done += len(outcome.logits.cpu()) if isinstance(outcome, Scored) else 0
        if time.perf_counter() - started > patience:
            break
    return Cost((time.perf_counter() - started) / max(done, 1), peak_gigabytes())


def _chart(accuracies: dict[str, Estimate], costs: dict[str, Cost]) -> Chart:
    figure, axes = new_chart(7.4, 4, xlabel="seconds an image", ylabel="accuracy (%)", xscale="log")
    for at, (name, accuracy) in enumerate(accuracies.items()):
        marker = "osD^vP*X"[at % 8]
        axes.errorbar(
            costs[name].seconds,
            accuracy.value,
            error_bars([accuracy]),
            fmt=marker,
            label=name,
            elinewidth=0.8,
        )
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right upper", frameon=False)
    return Chart("cost", "The bars are each accuracy's own 95% interval.", figure)
