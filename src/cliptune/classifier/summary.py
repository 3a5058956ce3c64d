"""What a fit tried, what it chose, and how far its estimate can be believed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.errors import some_of
from cliptune.heads import Fit, TrainingSet
from cliptune.heads.stacking import effective_count
from cliptune.report.metrics import Z_95, accuracy_interval

NO_LABELS = "With no labels its accuracy is not known, and it is no surer than zero-shot."
TOO_FEW_GROUPS = (
    "Most classes have only one `group`, so those groups could not be held out. The estimate is "
    "for new pictures of the same groups."
)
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
    covered = training.blocks.masked_fill(held_out.sizes[training.labels] == 0, -1)
    if any(torch.isin(covered[one.held_out], covered[one.train]).any() for one in choice.folds):
        notes.append(TOO_FEW_GROUPS)
    hits = choice.logits.argmax(1) == held_out.labels
    loss = float(F.cross_entropy(choice.logits, held_out.labels))
    order = choice.held_out.argsort()
    return FitSummary(
        fit.name,
        [Score.of(one.name, one.hits, held_out, one.log_loss) for one in choice.candidates],
        Score.of("Estimate", hits, held_out, loss),
        notes,
        [positions[at] for at in choice.held_out[order].tolist()],
        choice.logits[order],
        (held_out.features[order] @ text.T).argmax(1).numpy(),
        uncovered,
    )
