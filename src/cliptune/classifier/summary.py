"""What a fit tried, what it chose, and how far its estimate can be believed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.errors import some_of
from cliptune.heads import Fit, Head, TrainingSet
from cliptune.heads.choice import Choice
from cliptune.heads.multi_label import log_loss
from cliptune.heads.stacking import effective_count
from cliptune.heads.thresholds import answers_of
from cliptune.report.metrics import Z_95, accuracy_interval, average_precisions

from .decision import Threshold

NO_LABELS = "With no labels its accuracy is not known, and it is no surer than zero-shot."
TOO_FEW_GROUPS = (
    "Most classes have only one `group`, so those groups could not be held out. The estimate is "
    "for new pictures of the same groups."
)
NOTHING_HELD_OUT = (
    "Fewer than two classes have two different pictures, so nothing can be held out. Its accuracy "
    "is not known, and its probabilities are not calibrated. Label a second picture of each class."
)
TOO_FEW_FOR_SEVERAL = "With fewer than five different pictures, it goes by the names alone."
MIN_RANDOM = 10
TOO_FEW_RANDOM = (
    "Its accuracy cannot be estimated yet, as typical and unsure pictures are no fair sample. That "
    "takes {} labelled pictures that were drawn at random, and there are {}. A quarter of what "
    "`suggest --classifier` gives are such."
)


@dataclass(frozen=True)
class Score:
    """Of held-out pictures, in percent. None where it could not be measured."""

    name: str
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    log_loss: float | None = None
    mean_average_precision: float | None = None  # Only with several labels a picture.

    @classmethod
    def of(cls, name: str, hits: Tensor, held_out: TrainingSet, log_loss: float | None) -> Self:
        share, count = float(hits.double().mean()), _independent_count(hits, held_out)
        return cls(name, 100 * share, accuracy_interval(share * count, count), log_loss)


def _independent_count(hits: Tensor, held_out: TrainingSet) -> float:
    """How many unrelated pictures would give as narrow an interval.

    A group counts as one picture. A block counts as few as its pictures' agreement with each other
    shows, and as no fewer than one.
    """
    from scipy.stats import t

    most, fewest = effective_count(held_out.groups), effective_count(held_out.blocks)
    share, blocks = hits.double().mean(), len(held_out.blocks.unique())
    spread = held_out.blocks.bincount(hits.double() - share).square().sum() / len(hits) ** 2
    if blocks < 2 or not spread:
        return most
    # Korn and Graubard's: by the variance between the blocks, and by how few they are.
    count = share * (1 - share) / spread * (blocks - 1) / blocks
    return min(most, max(fewest, float(count) * (Z_95 / t.ppf(0.975, blocks - 1)) ** 2))


@dataclass(frozen=True)
class FitSummary:
    chosen: str
    candidates: list[Score]
    estimate: Score | None  # None if no picture could be held out.
    notes: list[str]
    # The indices of the held-out pictures, their logits [n, C], and zero-shot's answers for them.
    # With no estimate: of all pictures, with the classifier's own logits. They are not stored.
    pictures: list[int] = field(repr=False)
    logits: Tensor = field(repr=False)
    by_names_alone: np.ndarray = field(repr=False)
    uncovered: Sequence[str] = ()  # The labels of the classes that the estimate says nothing of.
    thresholds: Sequence[Threshold] = ()

    def record(self) -> dict[str, Any]:
        """What is kept of it in results.json, and in the classifier's file."""
        return {
            "chosen": self.chosen,
            "candidates": list(map(asdict, self.candidates)),
            "estimate": self.estimate and asdict(self.estimate),
            "notes": self.notes,
            "uncovered": list(self.uncovered),
            "thresholds": [one._asdict() | {"text": str(one)} for one in self.thresholds],
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """The second release has its estimate among the metrics."""
        estimate = record.get("estimate")
        if "estimate" not in record and "accuracy" in record:
            estimate = {"name": "Estimate", "accuracy": record["accuracy"]}
            estimate["interval"] = record["accuracy_ci95"]
        return cls(
            record["chosen"],
            [Score(**_with_tuples(one)) for one in record["candidates"]],
            Score(**_with_tuples(estimate)) if estimate else None,
            list(record["notes"]),
            [],
            torch.empty(0),
            np.empty(0),
            record.get("uncovered", ()),
            [
                Threshold(*map(_with_tuples(one).get, Threshold._fields))  # type: ignore[arg-type]
                for one in record.get("thresholds", ())
            ],
        )


def _with_tuples(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(one) if isinstance(one, list) else one for key, one in record.items()}


def summarize(
    fit: Fit,
    training: TrainingSet,
    positions: Sequence[int],
    labels: Sequence[str],
    multi_label: bool = False,
    offsets: Tensor | None = None,
) -> FitSummary:
    """`positions` are those of the labelled pictures, or of all if none has a label."""
    choice, by_names = fit.choice, Head.linear(fit.confidence.name_features)
    offsets = torch.zeros(len(labels)) if offsets is None else offsets
    is_fair = ~training.is_picked[choice.held_out] if choice else torch.empty(0)
    if choice is None or not choice.folds or (not is_fair.all() and is_fair.sum() < MIN_RANDOM):
        features = training.features if choice else training.unlabelled
        tried = choice.candidates if choice and choice.folds else []
        note = NOTHING_HELD_OUT if choice else NO_LABELS
        if multi_label and choice:
            note = TOO_FEW_FOR_SEVERAL
        if tried:
            note = TOO_FEW_RANDOM.format(MIN_RANDOM, int(is_fair.sum()))
        scores = [Score(one.name, log_loss=one.log_loss) for one in tried]
        answers = fit.head(features) + offsets, by_names(features).argmax(1).numpy()
        return FitSummary(fit.name, scores, None, [note], list(positions), *answers)

    pictures = choice.held_out[is_fair]
    held_out, order = training.leading().rows(pictures), pictures.argsort()
    logits = choice.logits[is_fair] + offsets
    targets = held_out.targets.float()
    loss = log_loss(logits, targets) if multi_label else F.cross_entropy(logits, targets)
    is_covered = training.targets[choice.held_out].any(0)
    uncovered = [label for label, covered in zip(labels, is_covered, strict=True) if not covered]

    def score(name: str, logits: Tensor, loss: float | None) -> Score:
        hits = (answers_of(logits, multi_label) == held_out.targets).all(1)
        each = average_precisions(targets.numpy(), logits.numpy()) if multi_label else {}
        mean = fmean(each.values()) if each else None
        return replace(Score.of(name, hits, held_out, loss), mean_average_precision=mean)

    return FitSummary(
        fit.name,
        [score(one.name, one.logits[is_fair], one.log_loss) for one in choice.candidates],
        score("Estimate", logits, float(loss)),
        _notes_on_estimate(choice, training, uncovered, multi_label),
        [positions[at] for at in pictures[order].tolist()],
        logits[order],
        by_names(held_out.features[order]).argmax(1).numpy(),
        uncovered,
    )


def _notes_on_estimate(
    choice: Choice, training: TrainingSet, uncovered: Sequence[str], multi_label: bool
) -> list[str]:
    notes = []
    if uncovered and multi_label:
        notes.append(f"No picture has {some_of(uncovered)}, so it will seldom be answered.")
    elif uncovered:
        notes.append(
            f"The estimate says nothing of {some_of(uncovered)}, as a class needs two different "
            "pictures to be held out. Over all classes the accuracy may be much lower."
        )
    if training.is_picked.any():
        notes.append("The estimate leaves out the pictures that were picked as typical or unsure.")
    covered = torch.full_like(training.blocks, -1)
    covered[choice.held_out] = training.blocks[choice.held_out]
    if any(torch.isin(covered[one.held_out], covered[one.train]).any() for one in choice.folds):
        notes.append(TOO_FEW_GROUPS)
    return notes
