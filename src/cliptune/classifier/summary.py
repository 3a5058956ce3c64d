"""What a fit tried, what it chose, and how far its estimate can be believed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from cliptune.errors import some_of
from cliptune.heads import Fit, TrainingSet
from cliptune.heads.stacking import effective_count
from cliptune.report.metrics import accuracy_interval

NO_LABELS = "With no labels its accuracy is not known, and it is no surer than zero-shot."
NOTHING_HELD_OUT = (
    "Fewer than two classes have two different pictures, so nothing can be held out. Its accuracy "
    "is not known, and its probabilities are not calibrated. Label a second picture of each class."
)


@dataclass(frozen=True)
class Score:
    """Of held-out pictures, in percent. None where it could not be measured."""

    name: str
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    log_loss: float | None = None

    @classmethod
    def of(cls, name: str, hits: Tensor, groups: Tensor, log_loss: float | None) -> Self:
        """In the interval, the pictures of a group count as if all were right or wrong together."""
        share, count = float(hits.double().mean()), effective_count(groups)
        return cls(name, 100 * share, accuracy_interval(share * count, count), log_loss)


@dataclass(frozen=True)
class FitSummary:
    chosen: str
    candidates: list[Score]
    estimate: Score | None  # None if no picture could be held out.
    notes: list[str]
    # The indices of the held-out pictures, their logits [n, C], and zero-shot's answers for them.
    # With no estimate: of all pictures, with the classifier's own logits.
    pictures: list[int]
    logits: Tensor
    by_names_alone: np.ndarray
    uncovered: Sequence[str] = ()  # The labels of the classes that the estimate says nothing of.

    def record(self) -> dict[str, Any]:
        """What is kept of it in results.json."""
        return {
            "chosen": self.chosen,
            "candidates": list(map(asdict, self.candidates)),
            "uncovered": list(self.uncovered),
        }


def summarize(
    fit: Fit, training: TrainingSet, positions: Sequence[int], labels: Sequence[str]
) -> FitSummary:
    """`positions` are those of the labelled pictures, or of all if none has a label."""
    choice, text = fit.choice, fit.confidence.name_features
    if choice is None or not choice.folds:
        features = training.features if choice else training.unlabelled
        notes, by_names = [NOTHING_HELD_OUT if choice else NO_LABELS], (features @ text.T).argmax(1)
        logits = fit.head(features)
        return FitSummary(fit.name, [], None, notes, list(positions), logits, by_names.numpy())

    held_out, notes = training.rows(choice.held_out), []
    if uncovered := [label for label, size in zip(labels, held_out.sizes, strict=True) if not size]:
        notes.append(
            f"The estimate says nothing of {some_of(uncovered)}, as a class needs two different "
            "pictures to be held out. Over all classes the accuracy may be much lower."
        )
    hits = choice.logits.argmax(1) == held_out.labels
    loss = float(F.cross_entropy(choice.logits, held_out.labels))
    order = choice.held_out.argsort()
    return FitSummary(
        fit.name,
        [Score.of(one.name, one.hits, held_out.groups, one.log_loss) for one in choice.candidates],
        Score.of("Estimate", hits, held_out.groups, loss),
        notes,
        [positions[at] for at in choice.held_out[order].tolist()],
        choice.logits[order],
        (held_out.features[order] @ text.T).argmax(1).numpy(),
        uncovered,
    )
