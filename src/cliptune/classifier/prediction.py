"""What a classifier says of one picture."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from cliptune.data.names import join_labels
from cliptune.heads.task import Task

UNKNOWN, NO_LABEL = "unknown", -1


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
    answered_by: str | None = field(default=None, repr=False)  # With `fast`: small, int8 or whole.
    anomaly: float | None = None  # With `normal`: standard deviations above a normal picture's.
    kind: str | None = None  # Of an anomalous picture, if several kinds were labelled.

    @property
    def answer(self) -> tuple[int, ...]:
        """The classes that it gives, whatever the task."""
        one = () if self.label == NO_LABEL else (self.label,)
        return one if self.labels is None else self.labels

    @property
    def scores(self) -> dict[str, Any]:
        """Those of `familiarity`, `sigmoid`, `anomaly` and `kind` that it has."""
        scores = {name: vars(self)[name] for name in ("familiarity", "sigmoid", "anomaly", "kind")}
        return {name: score for name, score in scores.items() if score is not None}

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The likeliest names with their probabilities, the best first."""
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [(self.classnames[label], float(self.probabilities[label])) for label in order]

    def to_dict(self, top: int = 5) -> dict[str, Any]:
        """Plain values for JSON, under the keys of `cliptune predict --format json`."""
        ranked = [{"class": name, "probability": share} for name, share in self.top(top)]
        probability = None if self.label == NO_LABEL else self.probability
        record = {"top": ranked, "class": self.name, "probability": probability, **self.scores}
        notes = {"views_used": self.views_used, "answered_by": self.answered_by}
        return record | {key: note for key, note in notes.items() if note}


def predictions_of(task: Task, logits: Tensor, classnames: Sequence[str]) -> list[Prediction]:
    """From the logits that decide, [N, C]."""
    answers, predictions = task.answers(logits), []
    chances, likeliest = task.chances(logits, answers).tolist(), logits.argmax(1).tolist()
    for at, probabilities in enumerate(task.probabilities(logits).numpy()):
        labels = tuple(answers[at].nonzero()[:, 0].tolist())
        name = join_labels([classnames[label] for label in labels])
        shown = name, chances[at], likeliest[at], probabilities, classnames, logits[at].numpy()
        predictions.append(Prediction(*shown, labels=task.label_set(labels)))
    return predictions
