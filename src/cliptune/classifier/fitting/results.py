"""A fit as a run's results and predictions, which `report` and `compare` read."""

from collections.abc import Container, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cliptune.data import UnreadableImage
from cliptune.data.collection import Collection, FitInputs, Item
from cliptune.data.folders.locating import checksum_of
from cliptune.data.labels.cells import NO_CLASS
from cliptune.data.names import join_labels
from cliptune.data.pictures import identity_of, some_items
from cliptune.data.thumbnails import are_copies
from cliptune.errors import some_of
from cliptune.files import relative_path
from cliptune.grouping import grouped
from cliptune.heads.copies import has_copy
from cliptune.heads.decision import Decision
from cliptune.report.runs import PredictionRow
from cliptune.version import __version__

from ..model.summary import Score
from ..prediction import NO_LABEL, Prediction, predictions_of
from ..project import Project
from .estimate import fair_rows
from .fitter import FitResult

MAX_POOL_LISTED, MAX_RELATED_LISTED = 2000, 12


def results_of(
    result: FitResult, inputs: FitInputs, confirmed: Container[object] = ()
) -> tuple[dict[str, Any], list[PredictionRow]]:
    """The rows are of the pictures that the estimate is from; without one, of all."""
    own, fit, training = result.model.config, result.fit, result.training
    task, labels, metrics = own.task, own.classes.labels, {}
    assert own.summary

    def row(item: Item[int], answer: Prediction) -> PredictionRow:
        label, prediction = task.number_of(item.labels) if inputs.train else NO_LABEL, answer.answer
        name = _names_of(item.labels, inputs) if inputs.train else ""
        answered = answer.probability, name, answer.name or NO_CLASS
        return PredictionRow(
            _path_of(item, inputs), label, task.number_of(prediction), *answered, item.group
        )

    examples = result.examples.labelled or result.examples.rows
    if fit.choice and own.held_out and own.summary.estimate:
        pictures = fit.choice.held_out[fair_rows(fit.choice, training)]
        examples, targets = [examples[at] for at in pictures], own.held_out.targets
        logits = own.decision(own.held_out.unbiased_logits, own.held_out.familiarity)[0]
        metrics = task.metrics(logits, targets, labels)
        # A run knows no prior's shares and no rejection. The `estimate` has those.
        plain = Score.of("", Decision(task), logits, own.held_out)
        metrics["accuracy_ci95"] = plain.interval  # A group counts as one picture.
        embeddings, names = training.narrowed().features[pictures], fit.confidence.name_features
        by_names = embeddings[:, : names.shape[1]] @ names.T
        for score in () if own.normal else metrics["per_class"]:
            answers = by_names.argmax(1)[targets[:, score["label"]]].numpy()
            wrong = answers[answers != score["label"]]
            score["zero_shot_correct"] = len(answers) - len(wrong)
            score["zero_shot_rival"] = int(np.bincount(wrong).argmax()) if len(wrong) else None
    else:
        logits = fit.head(training.features if fit.choice else training.unlabelled)
        logits = own.decision(logits, torch.zeros(len(logits)))[0]
    pairs = zip(examples, predictions_of(task, logits, labels), strict=True)
    doubts = [
        row(item, *predictions_of(task, one[None], labels))
        for item, one in result.doubts()
        if item.picture not in confirmed
    ]
    labelled = zip(training.blocks.tolist(), result.examples.labelled, strict=True)
    blocks = grouped(((block, one.item) for block, one in labelled if one.item), itemgetter(0))
    related = [[_path_of(item, inputs) for _, item in own] for own in blocks.values() if own[1:]]
    pool = some_items(inputs.pool, MAX_POOL_LISTED)
    return {
        "trainer": own.method,
        "dataset": "Folder",
        "backbone": own.backbone,
        "seed": own.seed,
        "split": "held out" if own.summary.estimate else "train",
        "classes": "all",
        "num_classes": len(labels),
        "labels": labels,
        "names": own.classes.names,
        "root": str(inputs.root),
        "source": str(inputs.source),
        "shots": inputs.shots if inputs.train else 0,
        "unlabelled": len(inputs.pool),
        **own.flags,
        "official_data": False,
        "scale": own.viewing.scale.state(),
        "approximate": result.model.image_model.precision.approximate,
        "versions": {"cliptune": __version__},
        **own.summary.record(),
        **metrics,
        "doubts": [one._asdict() for one in doubts],
        "related": related[:MAX_RELATED_LISTED],
        # So that `suggest` can go on from labels that lie in folders, or in another table.
        "examples": [
            {"path": _path_of(item, inputs), "class": item.kind or _names_of(item.labels, inputs)}
            | {"split": split, "group": item.group, "picked": item.is_picked}
            | {"checksum": checksum_of(Path(str(item.picture)))}
            | {"guess": None if item.guess is None else _names_of(item.guess, inputs)}
            for split, items in (("train", inputs.train), ("test", inputs.test))
            for item in items
        ],
        "pool": sorted(_path_of(item, inputs) for item in pool),  # For a small export.
    }, [row(example.item, answer) for example, answer in pairs if example.item]


def test_results(result: FitResult, inputs: FitInputs) -> tuple[dict[str, Any] | None, list[str]]:
    """After the choice, and of the chosen alone; and notes of the pictures that were left out."""
    if not inputs.test:
        return None, []
    try:
        tested, repeated = _new_and_copies(result, inputs.test)
    except UnreadableImage as error:
        return None, [f"No test picture could be read. {error}"]
    notes = []
    if copies := [_path_of(item, inputs) for item in repeated]:
        notes.append(
            f"Not tested, as they are copies of training pictures: {len(copies):,} "
            f"({some_of(copies)})."
        )
    outcomes = result.model.predict([item.picture for item in tested])
    if not (answers := dict(one for one in outcomes if not isinstance(one, UnreadableImage))):
        return None, notes
    metrics = result.model.metrics(list(answers.values()), [tested[at].labels for at in answers])
    if result.model.config.normal and len(metrics["per_class"]) == 2:
        notes.append(_both_errors(list(answers.values()), [tested[at].labels for at in answers]))
    return {key: value for key, value in metrics.items() if key != "per_class"}, notes


def _both_errors(answers: Sequence[Prediction], truth: Sequence[Sequence[int]]) -> str:
    """An accuracy says little of a detector, as it depends on the share of defects."""
    from sklearn.metrics import confusion_matrix, roc_auc_score

    good, bad = confusion_matrix(truth, [one.label for one in answers])
    return (
        f"In the test split it flags {good[1]:,} of {good.sum():,} {answers[0].classnames[0]} "
        f"pictures, and {bad[1]:,} of {bad.sum():,} others. The AUROC there is "
        f"{roc_auc_score(truth, [one.anomaly for one in answers]):.1%}."
    )


def _new_and_copies(result: FitResult, test: Collection) -> tuple[Collection, Collection]:
    known = result.examples.labelled
    if result.model.config.normal:  # A picture with a small defect is much like one without.
        seen = {row.identity for row in known}
        split = grouped(test, lambda item: identity_of(item.picture) in seen)
        return split.get(False, []), split.get(True, [])
    gallery = Project.encoded(result.model, [one.picture for one in test], True).gallery
    read = [(one, at) for one in test if (at := gallery.index_of(one.picture)) is not None]
    by_index = {at: item for item, at in read}

    def confirm(at: int, row: int) -> bool:
        """To leave out a picture that is only near one of another class would hide a mistake."""
        item, other = by_index[at], known[row].item
        return bool(
            other and (item.labels == other.labels or are_copies(item.picture, other.picture))
        )

    is_copy = has_copy(gallery.embeddings, result.training.narrowed().features, confirm).tolist()
    return [one for one, at in read if not is_copy[at]], [one for one, at in read if is_copy[at]]


def _path_of(item: Item[int], inputs: FitInputs) -> str:
    picture, root = Path(str(item.picture)).absolute(), inputs.root
    if ".." in picture.parts or not picture.is_relative_to(root):
        # The way up from a link leads elsewhere than its name suggests.
        picture, root = inputs.real_folder(picture.parent) / picture.name, inputs.real_folder(root)
    return relative_path(picture, root)


def _names_of(labels: Sequence[int], inputs: FitInputs) -> str:
    return join_labels([inputs.classes.labels[one] for one in labels]) or NO_CLASS
