"""What a classifier says of one picture."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cliptune.report.evaluator import Classification

UNKNOWN, NO_LABEL = "unknown", -1


@dataclass(frozen=True, eq=False)
class Prediction:
    """A rejected picture has the name "unknown" and the label -1. `top` still ranks the classes."""

    name: str
    probability: float
    label: int
    probabilities: np.ndarray = field(repr=False)  # [C], in the order of `classnames`.
    classnames: Sequence[str] = field(repr=False)
    logits: np.ndarray | None = field(default=None, repr=False)  # [C], whose softmax those are.
    familiarity: float | None = None
    sigmoid: float | None = None  # SigLIP's own score for the likeliest class's name.
    views_used: int | None = None  # Only an approximate answer has it.

    @classmethod
    def from_logits(cls, logits: Tensor, classnames: Sequence[str]) -> "Prediction":
        probabilities = logits.softmax(0).numpy()
        label = int(probabilities.argmax())
        probability = float(probabilities[label])
        return cls(classnames[label], probability, label, probabilities, classnames, logits.numpy())

    @property
    def scores(self) -> dict[str, float]:
        """Those of `familiarity` and `sigmoid` that it has."""
        scores = {"familiarity": self.familiarity, "sigmoid": self.sigmoid}
        return {name: score for name, score in scores.items() if score is not None}

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The likeliest names with their probabilities, the best first."""
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [(self.classnames[label], float(self.probabilities[label])) for label in order]


def metrics_of(
    predictions: Iterable[Prediction], labels: Iterable[int], classnames: Sequence[str]
) -> dict[str, Any]:
    evaluator = Classification(None, dict(enumerate(classnames)))
    for prediction, label in zip(predictions, labels, strict=True):
        evaluator.process(torch.as_tensor(prediction.logits)[None], torch.tensor([label]))
    return evaluator.evaluate()
