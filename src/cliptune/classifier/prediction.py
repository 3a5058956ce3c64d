"""What a classifier says of one picture."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cliptune.report.evaluator import Classification
from cliptune.report.metrics import multi_label_metrics

UNKNOWN, NO_LABEL, JOINER = "unknown", -1, "|"


@dataclass(frozen=True, eq=False)
class Prediction:
    """A rejected picture has the name "unknown" and the label -1. `top` still ranks the classes.

    Where a picture may have several labels, `labels` are those above one half. `name` joins their
    names by "|", `probability` is that of just this set, and `label` is the likeliest class.
    """

    name: str
    probability: float
    label: int
    probabilities: np.ndarray = field(repr=False)  # [C], in the order of `classnames`.
    classnames: Sequence[str] = field(repr=False)
    logits: np.ndarray | None = field(default=None, repr=False)  # [C]
    familiarity: float | None = None
    sigmoid: float | None = None  # SigLIP's own score for the likeliest class's name.
    views_used: int | None = None  # Only an approximate answer has it.
    labels: tuple[int, ...] | None = field(default=None, repr=False)

    @classmethod
    def from_logits(
        cls, logits: Tensor, classnames: Sequence[str], multi_label: bool = False
    ) -> "Prediction":
        probabilities, label = probabilities_of(logits, multi_label).numpy(), int(logits.argmax())
        name, probability, labels = classnames[label], float(probabilities[label]), None
        if multi_label:
            labels = tuple((logits > 0).nonzero()[:, 0].tolist())
            name = JOINER.join(classnames[one] for one in labels)
            probability = float(logits.abs().sigmoid().prod())
        shown = name, probability, label, probabilities, classnames, logits.numpy()
        return cls(*shown, labels=labels)

    @property
    def scores(self) -> dict[str, float]:
        """Those of `familiarity` and `sigmoid` that it has."""
        scores = {"familiarity": self.familiarity, "sigmoid": self.sigmoid}
        return {name: score for name, score in scores.items() if score is not None}

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The likeliest names with their probabilities, the best first."""
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [(self.classnames[label], float(self.probabilities[label])) for label in order]


def probabilities_of(logits: Tensor, multi_label: bool) -> Tensor:
    """[..., C]."""
    return logits.sigmoid() if multi_label else logits.softmax(-1)


def metrics_of(
    predictions: Sequence[Prediction], labels: Sequence[Sequence[int]], classnames: Sequence[str]
) -> dict[str, Any]:
    """`labels` are each picture's true ones."""
    if predictions[0].labels is not None:
        targets = np.array([np.isin(range(len(classnames)), own) for own in labels])
        logits = np.stack([np.asarray(one.logits) for one in predictions])
        return multi_label_metrics(targets, logits, classnames)
    evaluator = Classification(None, dict(enumerate(classnames)))
    for prediction, own in zip(predictions, labels, strict=True):
        evaluator.process(torch.as_tensor(prediction.logits)[None], torch.tensor(own))
    return evaluator.evaluate()
