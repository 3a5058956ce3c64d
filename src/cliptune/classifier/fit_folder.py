"""`cliptune fit`'s folder: the classifier, its held-out predictions, its results and its report."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch

from cliptune.backbone.image_only import NO_ENCODER
from cliptune.data import UnreadableImage
from cliptune.data.collection import FitInputs, Item
from cliptune.data.labels.cells import NO_CLASS
from cliptune.data.pictures import identity_of
from cliptune.errors import CliptuneError, some_of
from cliptune.features.encoders import EMBEDDING
from cliptune.files import digest, write_files
from cliptune.heads.copies import has_copy
from cliptune.prompts.checkpoints import CLASSIFIER_FILE, checkpoint_bytes
from cliptune.report.runs import (
    PREDICTIONS_FILE,
    REPORT_FILE,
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
from .prediction import JOINER, NO_LABEL, Prediction, metrics_of
from .summary import FitSummary

LABELLING = "label"  # It stands in place of a request's digest.
MAX_POOL_LISTED = 2000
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
    given = [*inputs.train, *inputs.pool]
    pictures = [f"{identity_of(item.picture)} {item[1:]}" for item in given]
    request = digest([ascii((config, methods, epochs, len(inputs.train))), *pictures])
    _claim(folder, request, overwrite)
    fitter = Fitter(build_model(config, device=device), inputs.train, inputs.pool, methods, epochs)
    model, summary = fitter.fit()
    test = _test(model, fitter, inputs, summary.notes) if inputs.test else None
    write_fit(folder, model, summary, inputs, request, test)
    return summary, test


def write_fit(
    folder: Path,
    model: Model,
    summary: FitSummary,
    inputs: FitInputs,
    request: str,
    test: dict[str, Any] | None = None,
    with_report: bool = True,
) -> None:
    metrics, rows = _held_out(summary, inputs, model.config.multi_label)
    results = _description(model, inputs, summary) | metrics | {"test": test, "fit": request}
    results |= {"source": str(inputs.source), "examples": _labelled(inputs)}
    pool = Random(0).sample(inputs.pool, min(len(inputs.pool), MAX_POOL_LISTED))
    results["pool"] = sorted(_path_of(item, inputs) for item in pool)  # For a small export.
    results["predictions"] = digest([predictions := predictions_text(rows)])
    files: dict[str, str | bytes] = {
        CLASSIFIER_FILE: checkpoint_bytes(model.checkpoint(folder / CLASSIFIER_FILE, summary)),
        PREDICTIONS_FILE: predictions,
    }
    if with_report:
        from .report_page import report_page  # Matplotlib takes a second to import.

        files[REPORT_FILE] = report_page(results, rows, inputs.root)
    files[RESULTS_FILE] = results_text(results)
    write_files({folder / name: content for name, content in files.items()})
    if not with_report:  # An earlier one would describe another classifier.
        (folder / REPORT_FILE).unlink(missing_ok=True)


def pictures_of(folder: Path) -> list[Path]:
    """Those that the classifier in this folder has learned from, labelled or not."""
    results = _results_in(folder.parent if folder.name == CLASSIFIER_FILE else folder)
    paths = [one["path"] for one in results.get("examples", ()) if one["split"] == "train"]
    return [Path(results["root"], path) for path in (*paths, *results.get("pool", ()))]


def count_learned_from(folder: Path) -> int:
    """Unlike `pictures_of`, it includes the part of a large pool that is not listed."""
    results = _results_in(folder)
    return len(results.get("examples", ())) + results.get("unlabelled", 0)


def check_folder(folder: Path, is_labelling: bool) -> None:
    """For `label`, which replaces only a classifier that it has made itself."""
    if not is_labelling and (taken := _taken_in(folder)):
        raise CliptuneError(f"{folder} has a {taken[0]} already. Give another --output.")
    if _results_in(folder).get("fit", LABELLING) != LABELLING:
        raise CliptuneError(
            f"{folder} holds a classifier from `cliptune fit`, which labelling would replace. To "
            f"keep it, move {some_of(_taken_in(folder))} to another folder; or delete them."
        )


def _results_in(folder: Path) -> dict[str, Any]:
    with suppress(CliptuneError):
        return read_results(folder)
    return {}


def _taken_in(folder: Path) -> list[str]:
    return [name for name in (*OWN_FILES, RUN_FILE) if (folder / name).exists()]


def _text_digest(file: Path) -> str:
    return digest([file.read_bytes().decode(errors="replace")])


def _claim(folder: Path, request: str, overwrite: bool) -> None:
    """Before the work. The same request again replaces nothing but its own result."""
    results = _results_in(folder)
    earlier, predictions = results.get("fit"), folder / PREDICTIONS_FILE
    if (taken := _taken_in(folder)) and not earlier:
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
    one_pass = fitter.auto.with_options(ENCODER=NO_ENCODER)
    try:
        read, features, widths = one_pass.features_of([item.picture for item in inputs.test])
    except UnreadableImage as error:
        notes.append(f"No test picture could be read. {error}")
        return None
    is_copy = has_copy(features[:, : widths[EMBEDDING]], fitter.training.leading().features)
    tested, copies = (
        [inputs.test[at] for at in torch.tensor(read)[own].tolist()] for own in (~is_copy, is_copy)
    )
    if copies:
        named = some_of([_path_of(item, inputs) for item in copies])
        notes.append(
            f"Not tested, as they are copies of training pictures: {len(copies):,} ({named})."
        )
    cached = replace(model.config, options={"CACHE.ENABLED": True, **model.config.options})
    outcomes = model.with_config(cached).predict([item.picture for item in tested])
    if not (answers := dict(one for one in outcomes if not isinstance(one, UnreadableImage))):
        return None
    labels = [tested[at].labels for at in answers]
    metrics = metrics_of(list(answers.values()), labels, inputs.classes.labels)
    return {key: value for key, value in metrics.items() if key != "per_class"}


def _path_of(item: Item[int], inputs: FitInputs) -> str:
    picture, root = Path(str(item.picture)).absolute(), inputs.root
    if ".." in picture.parts or not picture.is_relative_to(root):
        # The way up from a link leads elsewhere than its name suggests.
        picture, root = picture.parent.resolve() / picture.name, root.resolve()
    return Path(os.path.relpath(picture, root)).as_posix()


def _label_of(item: Item[int], inputs: FitInputs) -> str:
    return JOINER.join(inputs.classes.labels[one] for one in item.labels) or NO_CLASS


def _labelled(inputs: FitInputs) -> list[dict[str, Any]]:
    """So that `suggest` can go on from labels that lie in folders, or in another table."""
    return [
        {"path": _path_of(item, inputs), "class": _label_of(item, inputs), "split": split}
        | {"group": item.group, "picked": item.is_picked}
        for split, items in (("train", inputs.train), ("test", inputs.test))
        for item in items
    ]


def _held_out(
    summary: FitSummary, inputs: FitInputs, multi_label: bool
) -> tuple[dict[str, Any], list[PredictionRow]]:
    given, names = [*inputs.train, *inputs.pool], inputs.classes.labels
    items = [given[at] for at in summary.pictures]
    predictions = [Prediction.from_logits(row, names, multi_label) for row in summary.logits]

    def row(item: Item[int], answer: Prediction) -> PredictionRow:
        label, prediction = (*item.labels, NO_LABEL)[0], answer.label
        if answer.labels is not None:
            label = _number_of(item.labels) if inputs.train else NO_LABEL
            prediction = _number_of(answer.labels)
        path, name = _path_of(item, inputs), _label_of(item, inputs) if inputs.train else ""
        answered = answer.probability, name, answer.name or NO_CLASS
        return PredictionRow(path, label, prediction, *answered, item.group)

    rows = list(map(row, items, predictions))
    if summary.estimate is None:
        return {}, rows
    metrics = metrics_of(predictions, [item.labels for item in items], names)
    metrics["accuracy_ci95"] = summary.estimate.interval  # That counts a group as one picture.
    labels = np.array([one.label for one in rows])
    for score in () if multi_label else metrics["per_class"]:
        answers = summary.by_names_alone[labels == score["label"]]
        wrong = answers[answers != score["label"]]
        score["zero_shot_correct"] = len(answers) - len(wrong)
        score["zero_shot_rival"] = int(np.bincount(wrong).argmax()) if len(wrong) else None
    return metrics, rows


def _number_of(labels: Sequence[int]) -> int:
    """Stands for a set of classes in predictions.csv, and fits into 64 bits."""
    return int(digest(map(str, labels))[:15], 16)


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
        "shots": inputs.shots if inputs.train else 0,
        "unlabelled": len(inputs.pool),
        "multi_label": own.multi_label,
        "official_data": False,
        "approximate": model.image_model.precision.approximate,
        "versions": {"cliptune": __version__},
        **summary.record(),
    }
