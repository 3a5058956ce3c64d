"""What a classifier keeps, beside its weights, to say how sure it is."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.errors import CliptuneError

from .learners import class_means

MAX_SCORES_KEPT = 2000
NAME_SHARES = (0.2, 0.8)  # The names count for as much as their accuracy, within these bounds.


@dataclass(frozen=True)
class Familiarity:
    """How much a picture is like any of the classes. A softmax cannot say: it always sums to one.

    It is, for the nearest class, a mean of the cosines with its name and with its mean picture.
    """

    anchors: Tensor  # [C, D]
    offsets: Tensor  # [C]
    known_scores: Tensor  # Ascending: those of held-out pictures of the classes.

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, text: Tensor) -> Self:
        """Unit features [N, D], labels [N], and the names' unit features [C, D]."""
        means, counts = class_means(features, labels, len(text))
        pictured, rows = counts > 1, counts[labels] > 1
        others = F.normalize(means[labels] * counts[labels, None] - features, dim=1)
        to_others = (features * others).sum(1)
        # A class with fewer than two pictures goes by its name, and a typical picture's nearness.
        typical = float(to_others[rows].mean()) if rows.any() else 0.0
        share = ((features @ text.T).argmax(1) == labels).float().mean().clamp(*NAME_SHARES)
        anchors = (pictured[:, None] * F.normalize(means, dim=1)).lerp(text, share)
        offsets = (1 - share) * typical * ~pictured
        scores = features @ anchors.T + offsets
        left_out = to_others.lerp((features * text[labels]).sum(1), share)
        scores[rows, labels[rows]] = left_out[rows]
        known = scores.amax(1).sort().values
        kept = torch.linspace(0, len(known) - 1, min(len(known), MAX_SCORES_KEPT)).round().long()
        return cls(anchors, offsets, known[kept])

    def __call__(self, features: Tensor) -> Tensor:
        """Unit features [N, D] -> [N]."""
        return (features @ self.anchors.T + self.offsets).amax(1)

    def threshold(self, share: float) -> float:
        """The score below which that share of the classes' own pictures falls."""
        if not 0 <= share < 1:
            raise CliptuneError(f"The share to reject is {share}. Give one such as 0.05, for 5%.")
        if not share:
            return -torch.inf
        if not len(self.known_scores):
            raise CliptuneError(
                "To reject pictures, a classifier has to know how its own score. Make it with "
                "`cliptune fit`, where --methods adds trained ones."
            )
        # A new picture falls below the k-th of n with probability k / (n + 1).
        place = (share * (len(self.known_scores) + 1) - 1) / max(len(self.known_scores) - 1, 1)
        return float(self.known_scores.quantile(min(max(place, 0), 1)))


@dataclass(frozen=True)
class Confidence:
    name_features: Tensor  # Unit [C, D]. SigLIP's own score is by these.
    familiarity: Familiarity
    logit_factor: float = 1.0  # One over the temperature, where the weights do not hold it.

    @classmethod
    def of_names(cls, text: Tensor) -> Self:
        """With no pictures at all, familiarity is the cosine with the nearest name."""
        return cls(text, Familiarity(text, text.new_zeros(len(text)), text.new_zeros(0)))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            state["name_features"], Familiarity(**state["familiarity"]), state["logit_factor"]
        )

    def state(self) -> dict[str, Any]:
        """Tensors and numbers alone, for a checkpoint."""
        return asdict(self)
