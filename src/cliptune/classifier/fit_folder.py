"""`cliptune fit`'s folder: the classifier, its held-out predictions, its results and its report."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch

from cliptune.data import Datum
from cliptune.engine import Classification, Skipped
from cliptune.errors import CliptuneError
from cliptune.files import content_digest, digest
from cliptune.prompts.checkpoints import CLASSIFIER_FILE
from cliptune.report.runs import (
    PREDICTIONS_FILE,
    RESULTS_FILE,
    PredictionRow,
    read_results,
    write_predictions,
    write_results,
)
from cliptune.version import __version__

from .blueprint import Blueprint
from .built import Built
from .choosing import FitSummary
from .measuring import metrics_of
from .prediction import NO_LABEL
from .readout import check_rejectable
from .report_page import REPORT_FILE, write_run_report

logger = logging.getLogger(__name__)

OWN_FILES = (CLASSIFIER_FILE, RESULTS_FILE, PREDICTIONS_FILE, REPORT_FILE)


def fit_into(
    folder: Path,
    blueprint: Blueprint,
    inputs: Any,
    rivals: Sequence[str],
    epochs: int,
    overwrite: bool,
) -> tuple[FitSummary, dict[str, Any] | None]:
    """Returns what was tried, and the metrics on the test split if there is one."""

    def data(items: Any) -> list[Datum]:
        count = len(inputs.classes.labels)
        return [
            Datum(str(one.picture), (*one.labels, at % count)[0], group=one.group)
            for at, one in enumerate(items)
        ]

    labelled = inputs.labelled
    inputs = cast(Any, SimpleNamespace(**vars(inputs), labelled=labelled))
    vars(inputs).update(train=data(inputs.train), test=data(inputs.test))
    check_rejectable(blueprint.classes.labels, blueprint.reject)
    pictures = [f"{content_digest(Path(one.impath))} {one.label}" for one in inputs.train]
    request = digest([ascii((blueprint, rivals, epochs)), *pictures])
    _claim(folder, request, overwrite)
    examples = [(one.impath, one.label) for one in inputs.train]
    built, summary = Built(blueprint).chosen(examples, inputs.labelled, rivals, epochs)
    test = _test(built.with_cache(), inputs) if inputs.test else None

    metrics, rows = _held_out(summary, inputs)
    write_results(folder, _about(built, inputs, summary) | metrics | {"test": test, "fit": request})
    built.save(folder / CLASSIFIER_FILE)
    write_predictions(folder, rows)
    write_run_report(folder, folder)
    return summary, test


def _claim(folder: Path, request: str, overwrite: bool) -> None:
    """Before the work. The same request again replaces nothing but its own result."""
    earlier = None
    with suppress(CliptuneError):
        earlier = read_results(folder).get("fit")
    taken = [name for name in (*OWN_FILES, "run.json") if (folder / name).exists()]
    if taken and not earlier:
        raise CliptuneError(
            f"{folder} has a {taken[0]} that `fit` did not write. Give another --output."
        )
    if earlier not in (None, request) and not overwrite:
        raise CliptuneError(
            f"{folder} holds a classifier from other pictures or settings. Give another --output, "
            "which `cliptune compare` can then set against it, or add --overwrite."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CliptuneError(f"Cannot use {folder} as --output: {error.strerror}.") from error


def _test(built: Built, inputs: Any) -> dict[str, Any] | None:
    """After the choice, and of the chosen alone."""
    learned_from = {content_digest(Path(one.impath)) for one in inputs.train} - {None}
    labels = {
        one.impath: one.label
        for one in inputs.test
        if content_digest(Path(one.impath)) not in learned_from
    }
    if copies := len(inputs.test) - len(labels):
        logger.warning("Not tested, as they are copies of training pictures: %d.", copies)
    read = {}
    for outcome in built.outcomes(list(labels)):
        if isinstance(outcome, Skipped):
            logger.warning("%s", outcome.reason)
        else:
            read[outcome[0]] = outcome[1]
    if not read:
        return None
    metrics = metrics_of(read.values(), map(labels.__getitem__, read), inputs.classes.labels)
    return {key: value for key, value in metrics.items() if key != "per_class"}


def _held_out(summary: FitSummary, inputs: Any) -> tuple[dict[str, Any], list[PredictionRow]]:
    items, names = [inputs.train[at] for at in summary.pictures], inputs.classes.labels
    labels = np.array([one.label for one in items])
    evaluator = Classification(None, dict(enumerate(names)))
    evaluator.process(summary.logits, torch.from_numpy(labels))

    def row(one: Datum, answer: int, confidence: float) -> PredictionRow:
        label, name = (one.label, names[one.label]) if inputs.labelled else (NO_LABEL, "")
        path = Path(os.path.relpath(one.impath, inputs.root)).as_posix()
        return PredictionRow(path, label, answer, confidence, name, names[answer], one.group)

    rows = list(map(row, items, evaluator.predictions, evaluator.confidences))
    if not inputs.labelled:
        return {}, rows
    metrics = evaluator.evaluate()
    for score in metrics["per_class"]:
        answers = summary.by_names_alone[labels == score["label"]]
        wrong = answers[answers != score["label"]]
        score["zero_shot_correct"] = len(answers) - len(wrong)
        score["zero_shot_rival"] = int(np.bincount(wrong).argmax()) if len(wrong) else None
    return metrics, rows


def _about(built: Built, inputs: Any, summary: FitSummary) -> dict[str, Any]:
    own = built.blueprint
    return {
        "trainer": own.method,
        "dataset": "Folder",
        "backbone": own.backbone,
        "seed": own.seed,
        "split": "held out",
        "classes": "all",
        "num_classes": len(own.classes.labels),
        "labels": own.classes.labels,
        "names": own.classes.names,
        "root": str(inputs.root),
        "shots": inputs.shots if inputs.labelled else 0,
        "official_data": False,
        "approximate": built.trainer.precision.approximate,
        "notes": summary.notes,
        "versions": {"cliptune": __version__},
        **summary.record(),
    }
