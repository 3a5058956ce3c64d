"""Fits `Auto` to pictures, with trained methods as its rivals if any are asked for."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cliptune.data.pictures import Picture
from cliptune.engine import Examples, Skipped
from cliptune.errors import CliptuneError
from cliptune.heads import Choice, Confidence, Familiarity
from cliptune.prompts.checkpoints import Checkpoint
from cliptune.report.metrics import accuracy_interval

from .method import classify, trainer_class

logger = logging.getLogger(__name__)

AUTO = "Auto"
MOST_LOGITS = 200_000_000  # Pictures times classes. Several such tables are held at once.
FEWEST_UNLABELLED_A_CLASS = 5

Example = tuple[Picture, int]
Learn = Callable[[str, Sequence[Example]], Any]  # From a method and examples to a trainer.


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


def any_labels(pictures: int, classes: int) -> list[int]:
    """For pictures that have none. A dataset wants some, and `Auto` does not read them."""
    return [at % classes for at in range(pictures)]


def check_request(examples: int, classes: int, methods: Sequence[str], labelled: bool) -> None:
    if examples * classes > MOST_LOGITS:
        raise CliptuneError(
            f"{examples:,} pictures of {classes:,} classes are too many to fit at once. Give at "
            f"most {MOST_LOGITS // classes:,} pictures, as with --shots."
        )
    if methods and not labelled:
        raise CliptuneError(f"{methods[0]} needs labelled pictures. Leave it out.")
    for method in methods:
        if not trainer_class(method).trains or method == AUTO:
            raise CliptuneError(
                f"{method} is not trained on labels. Add one such as CoOp or CLIPLoRA."
            )


def fit_best(
    auto: Any, examples: Sequence[Example], methods: Sequence[str], learn: Learn
) -> tuple[str, Checkpoint, FitSummary]:
    """`auto` is the trainer, built on `examples`. Returns the method that won, and its weights."""

    def readable(indices: Tensor) -> list[Example]:
        return [examples[auto.examples.positions[at]] for at in indices.tolist()]

    def held_out_logits(method: str, train: Tensor, others: Tensor) -> Tensor:
        logger.info("Training %s on %d pictures, to try it on %d.", method, len(train), len(others))
        pictures = [picture for picture, _ in readable(others)]
        outcomes: Any = classify(learn(method, readable(train)), pictures)
        return torch.from_numpy(np.stack([prediction.logits for _, prediction in outcomes]))

    auto.rivals = {method: partial(held_out_logits, method) for method in methods}
    auto.fit()
    summary = _summarize(auto, methods)
    if auto.choice is None or auto.choice.chosen.head is not None:
        return AUTO, auto.checkpoint(Path()), summary
    method = auto.choice.chosen.name
    winner = learn(method, readable(torch.arange(len(auto.examples.positions))))
    confidence = replace(
        _confidence_for(winner, auto), logit_factor=auto.choice.chosen.weights[method]
    )
    checkpoint = winner.checkpoint(Path())
    about = checkpoint.metadata | {"confidence": confidence.state()}
    return method, replace(checkpoint, metadata=about), summary


def _confidence_for(winner: Any, auto: Any) -> Confidence:
    """A method that changes the image tower needs the classes' places among its own features."""
    if not (winner.learned_encoder() or winner.clip.has_updates):
        return auto.confidence
    shots, text = winner.features_of(winner.dataset.train_x), winner.encode_wordings().cpu()
    features = shots.views.features[:, 0].cpu()
    return Confidence(text, Familiarity.fit(features, shots.labels.cpu(), text))


def _summarize(auto: Any, methods: Sequence[str]) -> FitSummary:
    read: Examples = auto.examples
    choice: Choice | None = auto.choice
    features, notes = read.views.features[:, 0].cpu(), _unread(read.skipped)
    by_names = auto.zero_shot(features).argmax(1).numpy()
    if choice is None:
        notes.append(
            "With no labels its accuracy is not known, and its probabilities are not calibrated."
        )
        if len(features) < FEWEST_UNLABELLED_A_CLASS * auto.dataset.num_classes:
            notes.append("With so few pictures a class, zero-shot alone may well be better.")
        logits = auto.classify_features(read.views.raw_features[:, 0]).cpu()
        return FitSummary("TransCLIP", [], None, notes, read.positions, logits, by_names)

    labels = read.labels.cpu()[choice.held_out]
    if not choice.cross_validated:
        untried = "".join(f" {method} was not tried." for method in methods)
        notes.append(
            "Too few classes have two pictures to cross-validate, so the choice follows a fixed "
            f"rule, and the estimate is zero-shot's.{untried}"
        )
    if untested := auto.dataset.num_classes - len(labels.unique()):
        notes.append(f"Classes with too few pictures to count in the estimate: {untested:,}.")
    total, correct = len(labels), int((choice.logits.argmax(1) == labels).sum())
    loss = float(torch.nn.functional.cross_entropy(choice.logits, labels))
    return FitSummary(
        choice.chosen.name,
        [Score.of(one.name, one.correct, total, one.log_loss) for one in choice.candidates],
        Score.of("Estimate", correct, total, loss),
        notes,
        [read.positions[at] for at in choice.held_out.tolist()],
        choice.logits,
        by_names[choice.held_out.numpy()],
    )


def _unread(skipped: Sequence[Skipped]) -> list[str]:
    for picture in skipped:
        logger.warning("%s", picture.reason)
    return [f"Left out, as they could not be read: {len(skipped):,} pictures."] if skipped else []
