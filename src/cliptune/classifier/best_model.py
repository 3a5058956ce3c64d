"""Fits a head to pictures, tries trained methods against it if asked, and keeps the best."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cliptune.data.collection import Collection
from cliptune.errors import CliptuneError
from cliptune.features.encoders import EMBEDDING
from cliptune.features.encoding import gather
from cliptune.heads import Fit, TrainingSet, fit_head
from cliptune.prompts import expand_templates, unit
from cliptune.report.metrics import accuracy_interval

from .config import AUTO, for_any_method
from .head_model import HeadModel
from .model import Model
from .prediction import NO_LABEL

logger = logging.getLogger(__name__)

MAX_LOGITS = 200_000_000  # Pictures times classes. Several such tables are held at once.
MIN_UNLABELLED_A_CLASS = 5
CHOOSES_THE_DATA = ("DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES", "DATASET.NAMES")


@dataclass(frozen=True)
class Score:
    """Of held-out pictures, in percent. None where it could not be measured."""

    name: str
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    log_loss: float | None = None

    @classmethod
    def of(cls, name: str, correct: int | None, total: int, log_loss: float | None) -> "Score":
        if correct is None:
            return cls(name)
        return cls(name, 100 * correct / total, accuracy_interval(correct, total), log_loss)


@dataclass(frozen=True)
class FitSummary:
    chosen: str
    candidates: list[Score]
    estimate: Score | None  # None without labels.
    notes: list[str]
    # The indices of the held-out pictures, their logits [n, C], and zero-shot's answers for them.
    # Without labels: of all pictures, with the classifier's own logits.
    pictures: list[int]
    logits: Tensor
    by_names_alone: np.ndarray

    def record(self) -> dict[str, Any]:
        """What is kept of it in results.json."""
        return {"chosen": self.chosen, "candidates": list(map(asdict, self.candidates))}


def fit_best(
    model: Model, examples: Collection, methods: Sequence[str] = (), epochs: int = 50
) -> tuple[Model, FitSummary]:
    """`model` gives the classes, the backbone and the options. What it has learned is dropped."""
    own = model.config
    _check_request(own.options, examples, len(own.classes.labels), methods)
    shared = for_any_method(own.options)
    options = {"CACHE.ENABLED": True, **(own.options if own.method == AUTO else shared)}
    unfitted = replace(own, method=AUTO, options=options, learned=None)
    auto = HeadModel(unfitted, model.backbone, model.use_cuda)
    trained: Any = None
    if methods:
        from .trained_candidates import TrainedCandidates  # It needs the engine.

        trained = TrainedCandidates(auto, methods, shared, epochs)

    text, ensemble = auto.name_features(), auto.name_features(expand_templates(["openai7"]))
    encoded = gather(auto.encode([item.picture for item in examples]), len(examples))
    for error in encoded.unreadable.values():
        logger.warning("%s", error)
    read = [examples[at] for at in encoded.positions]
    features = unit(encoded.features[EMBEDDING]).cpu()
    labels = torch.tensor([item.labels[0] if item.labels else NO_LABEL for item in read])
    training = TrainingSet.of(features, labels, len(own.classes.labels))
    labelled = [item for item in read if item.labels]
    outside = trained.learners(labelled) if trained else None
    fit = fit_head(training, text, ensemble, auto.image_model.logit_scale, own.seed, outside)

    positions = [at for at in encoded.positions if examples[at].labels] or encoded.positions
    summary = _summarize(fit, training, positions, methods)
    if encoded.unreadable:
        note = f"Left out, as they could not be read: {len(encoded.unreadable):,} pictures."
        summary.notes.insert(0, note)
    if fit.choice and fit.choice.chosen.head is None:
        return trained.winner(fit, labelled), summary
    # The templates themselves, as a file of them may go.
    config = replace(unfitted, options=shared | {"TEMPLATES": auto.templates})
    config = config.having_learned(auto.checkpoint_of(fit, [item.picture for item in read]))
    return HeadModel(config, model.backbone, model.use_cuda), summary


def _check_request(
    options: dict[str, Any], examples: Collection, classes: int, methods: Sequence[str]
) -> None:
    if len(examples) * classes > MAX_LOGITS:
        raise CliptuneError(
            f"{len(examples):,} pictures of {classes:,} classes are too many to fit at once. Give "
            f"at most {MAX_LOGITS // classes:,} pictures, as with --shots."
        )
    if any(len(item.labels) > 1 for item in examples):
        raise CliptuneError("A picture has several labels, and `fit` takes one a picture.")
    if methods and not any(item.labels for item in examples):
        raise CliptuneError(f"{methods[0]} needs labelled pictures. Leave it out.")
    if keys := [key for key in options if key.upper() in CHOOSES_THE_DATA]:
        raise CliptuneError(f"{keys[0]} cannot be set here. Use --shots, --classes or --names.")


def _summarize(
    fit: Fit, training: TrainingSet, positions: list[int], methods: Sequence[str]
) -> FitSummary:
    choice, text, notes = fit.choice, fit.confidence.name_features, []
    if choice is None:
        features = training.unlabelled
        notes.append(
            "With no labels its accuracy is not known, and its probabilities are not calibrated."
        )
        if len(features) < MIN_UNLABELLED_A_CLASS * training.classes:
            notes.append("With so few pictures a class, zero-shot alone may well be better.")
        by_names = (features @ text.T).argmax(1).numpy()
        return FitSummary("TransCLIP", [], None, notes, positions, fit.head(features), by_names)

    held_out = training.rows(choice.held_out)
    labels = held_out.labels
    if not choice.cross_validated:
        untried = "".join(f" {method} was not tried." for method in methods)
        notes.append(
            "Too few classes have two pictures to cross-validate, so the choice follows a fixed "
            f"rule, and the estimate is zero-shot's.{untried}"
        )
    if untested := training.classes - len(labels.unique()):
        notes.append(f"Classes with too few pictures to count in the estimate: {untested:,}.")
    total, correct = len(labels), int((choice.logits.argmax(1) == labels).sum())
    loss = float(torch.nn.functional.cross_entropy(choice.logits, labels))
    return FitSummary(
        choice.chosen.name,
        [Score.of(one.name, one.correct, total, one.log_loss) for one in choice.candidates],
        Score.of("Estimate", correct, total, loss),
        notes,
        [positions[at] for at in choice.held_out.tolist()],
        choice.logits,
        (held_out.features @ text.T).argmax(1).numpy(),
    )
