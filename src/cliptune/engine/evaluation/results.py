"""An evaluation in its run folder: from the journal to the metrics, the files and the log."""

import logging
import numbers
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from yacs.config import CfgNode

from cliptune import ranks
from cliptune.data import BongardQuery, DatasetBase, Datum
from cliptune.engine.config.registry import EVALUATOR_REGISTRY
from cliptune.engine.run.folder import ALL_JOURNALS, PROGRESS_FOLDER, remove_files
from cliptune.engine.run.identity import image_marks, relative_path
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.features.loop import batches
from cliptune.peak_memory import peak_gigabytes, restart_peak
from cliptune.report.evaluator import Classification
from cliptune.report.metrics import group_metrics
from cliptune.report.runs import (
    LOGITS_FILE,
    RESULTS_FILE,
    PredictionRow,
    read_results,
    write_logits,
    write_predictions,
    write_results,
)

from .journal import Journal, score_remaining
from .scoring import Scorer
from .tasks import asks_for_tasks, measure_tasks

logger = logging.getLogger(__name__)

RECORDS_AT_ONCE = 256

EVALUATOR_REGISTRY.register()(Classification)


def measure(setup: Setup, score: Scorer, folder: Path, split: str) -> float:
    """The accuracy on a split, leaving nothing behind."""
    items = setup.test_items(split)
    journal = _journal(setup, folder / PROGRESS_FOLDER / "scratch", items)
    ranks.on_first(journal.delete)
    score_remaining(setup, score, items, journal)
    metrics = ranks.on_first(lambda: summarize(setup.cfg, setup.dataset, items, journal)[0])
    ranks.on_first(journal.delete)
    return metrics["accuracy"]


def finish(setup: Setup, score: Scorer, folder: Path) -> dict[str, Any]:
    """Evaluate, unless the folder has its results already, and report them."""
    wanted = (RESULTS_FILE, *[LOGITS_FILE] * setup.cfg.TEST.KEEP_LOGITS)
    if ranks.on_first(lambda: all((folder / name).exists() for name in wanted)):
        logger.info("This run has finished before. --overwrite runs it again.")
    else:
        _evaluate(setup, score, folder)
    setup.results = results = ranks.on_first(lambda: read_results(folder))
    ranks.on_first(lambda: remove_files(folder / PROGRESS_FOLDER, ALL_JOURNALS))
    lines = result_lines(results, setup.cfg.TEST.PER_CLASS_RESULT)
    setup.log.write(lines)
    if setup.cfg.VERBOSE and ranks.rank() == 0:
        print(lines)
    return results


def _evaluate(setup: Setup, score: Scorer, folder: Path) -> None:
    items = setup.test_items()
    journal = _journal(setup, folder / PROGRESS_FOLDER / setup.cfg.TEST.SPLIT, items)
    restart_peak()
    started, earlier_hits = time.monotonic(), setup.cache_hits
    resumed, skipped = score_remaining(setup, score, items, journal)
    seconds = time.monotonic() - started
    cached = sum(ranks.all_gather(setup.cache_hits - earlier_hits))
    peaks = [peak for peak in ranks.all_gather(peak_gigabytes()) if peak]

    tasks = {"tasks": _on_tasks(setup, items, journal)} if asks_for_tasks(setup.cfg) else {}

    def store() -> None:
        metrics, predictions = summarize(setup.cfg, setup.dataset, items, journal)
        work: dict[str, Any] = {"resumed": resumed, "cached": cached, "seconds": round(seconds, 3)}
        # With a cache hit, the time says nothing of what the method costs.
        timed = 0 if cached else len(predictions) - resumed
        per_image = {"seconds_per_image": round(seconds / timed, 4) if timed else None}
        work["peak_gigabytes"] = round(max(peaks), 2) if peaks and not cached else None
        if setup.approximation:
            used = float(np.mean([row[-1] for _, row in journal.records()]))
            work["mean_views"] = round(used, 3) if np.isfinite(used) else None
        if setup.cfg.TEST.KEEP_LOGITS:
            rows = (row for _, row in journal.records())
            write_logits(folder, rows, len(predictions), setup.dataset.num_classes)
        write_predictions(folder, predictions)
        write_results(folder, metrics | tasks | setup.describe(skipped) | work | per_image)

    ranks.on_first(store)


def _on_tasks(setup: Setup, items: Sequence[Datum], journal: Journal) -> dict[str, Any]:
    """Drawn from the images that could be read. Every process takes part."""
    classes = setup.dataset.num_classes
    answers = ranks.on_first(lambda: {at: row[:classes].argmax() for at, row in journal.records()})
    tested, alone = [items[at] for at in answers], np.array(list(answers.values()))
    is_independent = setup.evaluation == "independent"
    solve = (lambda task: alone[task.images]) if is_independent else setup.task_solver(tested)
    with setup.seeded(), torch.no_grad():
        return measure_tasks(setup.cfg, np.array([datum.label for datum in tested]), solve)


def _journal(setup: Setup, folder: Path, items: Sequence[Datum]) -> Journal:
    tasks = (datum.task.name if isinstance(datum, BongardQuery) else "" for datum in items)
    marks = [
        mark + task for mark, task in zip(image_marks(setup.dataset, items), tasks, strict=True)
    ]
    return Journal(folder, setup.dataset.num_classes + bool(setup.approximation), marks)


def summarize(
    cfg: CfgNode, dataset: DatasetBase, items: Sequence[Datum], journal: Journal
) -> tuple[dict[str, Any], list[PredictionRow]]:
    """The standard metrics, then what the configured evaluator adds; and each prediction."""
    standard = Classification(cfg, dict(enumerate(dataset.shown_labels)))
    configured = EVALUATOR_REGISTRY.get(cfg.TEST.EVALUATOR)
    others = [] if configured is Classification else [configured(cfg, lab2cname=dataset.lab2cname)]
    scored: list[Datum] = []
    for records in batches(journal.records(), RECORDS_AT_ONCE):
        batch = [items[index] for index, _ in records]
        logits = torch.from_numpy(np.stack([row[: dataset.num_classes] for _, row in records]))
        for evaluator in (standard, *others):
            evaluator.process(logits, torch.tensor([datum.label for datum in batch]))
        scored += batch
    if not scored:
        raise CliptuneError(f"No image of {dataset.name} could be read. Check {dataset.root}.")

    groups = [datum.group for datum in scored]
    metrics = standard.evaluate()
    metrics |= group_metrics(np.array(standard.labels), np.array(standard.predictions), groups)
    for evaluator in others:
        added = evaluator.evaluate().items()
        metrics["evaluator"] = {k: float(v) for k, v in added if isinstance(v, numbers.Real)}
    names, predictions = dataset.shown_labels, []
    answers = zip(scored, standard.predictions, standard.confidences, strict=True)
    for datum, answer, confidence in answers:
        path, in_words = relative_path(dataset, datum), (names[datum.label], names[answer])
        row = PredictionRow(path, datum.label, answer, confidence, *in_words, datum.group)
        predictions.append(row)
    return metrics, predictions


def result_lines(results: dict[str, Any], per_class: bool) -> str:
    """In Dassl's wording, which people's scripts search for."""
    low, high = results["accuracy_ci95"]
    lines = [
        "=> result",
        f"* total: {results['total']:,}",
        f"* correct: {results['correct']:,}",
        f"* accuracy: {results['accuracy']:.1f}%",
        f"* error: {results['error_rate']:.1f}%",
        f"* macro_f1: {results['macro_f1']:.1f}%",
        f"* 95% interval: {low:.1f}% to {high:.1f}%",
    ]
    if results.get("mean_views"):
        lines.append(f"* views used, on average: {results['mean_views']:.1f}")
    for group, score in results.get("per_group", {}).items():
        lines.append(f"* group {group}: {score['accuracy']:.1f}%")
    if "per_group" in results:
        lines.append(f"* mean of groups: {results['mean_group_accuracy']:.1f}%")
    for kind, found in results.get("tasks", {}).items():
        lines.append(
            f"* mean of {len(found['accuracies']):,} {kind}: {found['mean']:.1f}%, worst tenth "
            f"{found['worst_tenth']:.1f}%, worst {found['worst']:.1f}%"
        )
    if per_class:
        for score in results["per_class"]:
            lines.append(f"* class {score['name']}: {score['correct']} of {score['total']}")
    lines += [f"* {name}: {value:g}" for name, value in results.get("evaluator", {}).items()]
    lines += [f"* note: {note}" for note in results["notes"]]
    return "\n".join(lines)
