"""`cliptune fit`'s folder: the classifier, its held-out predictions, its results and its report."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cliptune.data import UnreadableImage
from cliptune.data.collection import FitInputs, Item
from cliptune.errors import CliptuneError, some_of
from cliptune.files import content_digest, digest, write_files
from cliptune.heads.copies import has_copy
from cliptune.prompts.checkpoints import CLASSIFIER_FILE, checkpoint_bytes
from cliptune.report.evaluator import Classification
from cliptune.report.runs import (
    PREDICTIONS_FILE,
    RESULTS_FILE,
    RUN_FILE,
    PredictionRow,
    predictions_text,
    read_results,
    results_text,
)
from cliptune.version import __version__

from .best_model import Fitter
from .config import ModelConfig
from .loading import build_model
from .model import Model
from .prediction import NO_LABEL, metrics_of
from .report_page import REPORT_FILE, report_page
from .summary import FitSummary

OWN_FILES = (CLASSIFIER_FILE, RESULTS_FILE, PREDICTIONS_FILE, REPORT_FILE)


def fit_into(
    folder: Path,
    config: ModelConfig,
    inputs: FitInputs,
    methods: Sequence[str],
    epochs: int,
    overwrite: bool,
    device: str,
) -> tuple[FitSummary, dict[str, Any] | None]:
    """Returns what was tried, and the metrics on the test split if there is one."""
    config.check_rejectable()
    pictures = [f"{_digest_of(item)} {item.labels} {item.group}" for item in inputs.train]
    request = digest([ascii((config, methods, epochs)), *pictures])
    _claim(folder, request, overwrite)
    fitter = Fitter(build_model(config, device=device), inputs.train, methods, epochs)
    model, summary = fitter.fit()
    test = _test(model, fitter, inputs, summary.notes) if inputs.test else None

    metrics, rows = _held_out(summary, inputs)
    results = _description(model, inputs, summary) | metrics | {"test": test, "fit": request}
    results["predictions"] = digest([predictions := predictions_text(rows)])
    files: dict[str, str | bytes] = {
        CLASSIFIER_FILE: checkpoint_bytes(model.checkpoint(folder / CLASSIFIER_FILE)),
        PREDICTIONS_FILE: predictions,
        REPORT_FILE: report_page(results, rows, inputs.root),
        RESULTS_FILE: results_text(results),
    }
    write_files({folder / name: content for name, content in files.items()})
    return summary, test


def _text_digest(file: Path) -> str:
    return digest([file.read_bytes().decode(errors="replace")])


def _digest_of(item: Item) -> str | None:
    return content_digest(Path(str(item.picture)))


def _claim(folder: Path, request: str, overwrite: bool) -> None:
    """Before the work. The same request again replaces nothing but its own result."""
    results: dict[str, Any] = {}
    with suppress(CliptuneError):
        results = read_results(folder)
    earlier, predictions = results.get("fit"), folder / PREDICTIONS_FILE
    taken = [name for name in (*OWN_FILES, RUN_FILE) if (folder / name).exists()]
    if taken and not earlier:
        raise CliptuneError(
            f"{folder} has a {taken[0]} that `fit` did not write. Give another --output."
        )
    if earlier not in (None, request) and not overwrite:
        raise CliptuneError(
            f"{folder} holds a classifier from other pictures, settings or another release. "
            "Give another --output, which `cliptune compare` can then set against it, or add "
            "--overwrite."
        )
    is_edited = predictions.exists() and results.get("predictions") != _text_digest(predictions)
    if is_edited and not overwrite:
        raise CliptuneError(
            f"{predictions} has been edited since `fit` wrote it. To learn from your corrections, "
            "give that file and another --output; to drop them, add --overwrite."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CliptuneError(f"Cannot use {folder} as --output: {error.strerror}.") from error


def _test(
    model: Model, fitter: Fitter, inputs: FitInputs, notes: list[str]
) -> dict[str, Any] | None:
    """After the choice, and of the chosen alone. It adds a note of the pictures left out."""
    try:
        read, features = fitter.auto.features_of([item.picture for item in inputs.test])
    except UnreadableImage as error:
        notes.append(f"No test picture could be read. {error}")
        return None
    is_copy, positions = has_copy(features, fitter.features), torch.tensor(read)
    tested, copies = (
        [inputs.test[at] for at in positions[own].tolist()] for own in (~is_copy, is_copy)
    )
    if copies:
        named = some_of([_path_of(item, inputs) for item in copies])
        notes.append(
            f"Not tested, as they are copies of training pictures: {len(copies):,} ({named})."
        )
    cached = replace(model.config, options={"CACHE.ENABLED": True, **model.config.options})
    model = build_model(cached, model.backbone, model.device)
    outcomes = model.predict([item.picture for item in tested])
    if not (answers := dict(one for one in outcomes if not isinstance(one, UnreadableImage))):
        return None
    labels = [tested[at].labels[0] for at in answers]
    metrics = metrics_of(answers.values(), labels, inputs.classes.labels)
    return {key: value for key, value in metrics.items() if key != "per_class"}


def _path_of(item: Item[int], inputs: FitInputs) -> str:
    return Path(os.path.relpath(str(item.picture), inputs.root)).as_posix()


def _held_out(summary: FitSummary, inputs: FitInputs) -> tuple[dict[str, Any], list[PredictionRow]]:
    items, names = [inputs.train[at] for at in summary.pictures], inputs.classes.labels
    labels = np.array([item.labels[0] if item.labels else NO_LABEL for item in items])
    evaluator = Classification(None, dict(enumerate(names)))
    evaluator.process(summary.logits, torch.from_numpy(labels))

    def row(item: Item, label: int, answer: int, confidence: float) -> PredictionRow:
        path, name = _path_of(item, inputs), "" if label == NO_LABEL else names[label]
        return PredictionRow(path, label, answer, confidence, name, names[answer], item.group)

    rows = list(map(row, items, evaluator.labels, evaluator.predictions, evaluator.confidences))
    if summary.estimate is None:
        return {}, rows
    metrics = evaluator.evaluate()
    metrics["accuracy_ci95"] = summary.estimate.interval  # That counts a group as one picture.
    for score in metrics["per_class"]:
        answers = summary.by_names_alone[labels == score["label"]]
        wrong = answers[answers != score["label"]]
        score["zero_shot_correct"] = len(answers) - len(wrong)
        score["zero_shot_rival"] = int(np.bincount(wrong).argmax()) if len(wrong) else None
    return metrics, rows


def _description(model: Model, inputs: FitInputs, summary: FitSummary) -> dict[str, Any]:
    own = model.config
    return {
        "trainer": own.method,
        "dataset": "Folder",
        "backbone": own.backbone,
        "seed": own.seed,
        "split": "held out" if summary.estimate else "train",
        "classes": "all",
        "num_classes": len(own.classes.labels),
        "labels": own.classes.labels,
        "names": own.classes.names,
        "root": str(inputs.root),
        "shots": inputs.shots if inputs.labelled else 0,
        "official_data": False,
        "approximate": model.image_model.precision.approximate,
        "notes": summary.notes,
        "versions": {"cliptune": __version__},
        **summary.record(),
    }
