"""What a classifier says of one picture."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Prediction:
    name: str
    probability: float
    label: int
    probabilities: np.ndarray = field(repr=False)  # [C], in the order of `classnames`.
    classnames: Sequence[str] = field(repr=False)

    @classmethod
    def from_logits(cls, logits: Tensor, classnames: Sequence[str]) -> "Prediction":
        probabilities = logits.softmax(0).numpy()
        label = int(probabilities.argmax())
        return cls(classnames[label], float(probabilities[label]), label, probabilities, classnames)

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The likeliest names with their probabilities, the best first."""
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [(self.classnames[label], float(self.probabilities[label])) for label in order]
