"""What a classifier keeps, beside its weights, to say how sure it is."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.errors import CliptuneError

from .training_set import TrainingSet, sums_by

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
    def of_classes(cls, training: TrainingSet, text: Tensor) -> tuple[Self, Tensor]:
        """From the names' unit features [C, D]; and each picture's score [N], as if it were new."""
        features, labels, sizes = (
            training.narrowed().features,
            training.labels,
            training.sizes,
        )
        sums, cells, rows = sums_by(features, labels, len(text)), training.kin, sizes[labels] > 1
        others = sums[labels] - sums_by(features, cells, 2 * len(cells))[cells]
        to_others = (features * F.normalize(others)).sum(1)
        # A class with fewer than two pictures goes by its name, and a typical picture's nearness.
        typical = float(to_others[rows].mean()) if rows.any() else 0.0
        share = ((features @ text.T).argmax(1) == labels).float().mean().clamp(*NAME_SHARES)
        anchors = ((sizes > 1)[:, None] * F.normalize(sums)).lerp(text, share)
        offsets = (1 - share) * typical * (sizes < 2)
        scores = features @ anchors.T + offsets
        left_out = to_others.lerp((features * text[labels]).sum(1), share)
        scores[rows, labels[rows]] = left_out[rows]
        return cls(anchors, offsets, offsets[:0]).knowing(scores.amax(1)), scores.amax(1)

    @classmethod
    def of_pictures(cls, training: TrainingSet) -> tuple[Self, Tensor]:
        """Without names: by the mean pictures of the classes, and of the pictures that have none.

        A class of one group gets no mean, which would give that picture away.
        """
        features, targets = training.features, training.targets
        targets = torch.column_stack([targets, ~targets.any(1)])
        anchors = features.new_zeros(targets.shape[1], features.shape[1])
        scores = features.new_zeros(targets.shape)
        for label, rows in enumerate(targets.T):
            distinct, own = training.blocks[rows].unique(return_inverse=True)
            if len(distinct) < 2:
                distinct, own = training.groups[rows].unique(return_inverse=True)
            if len(distinct) > 1:
                sums = sums_by(features[rows], own, len(distinct))
                anchors[label] = F.normalize(sums.sum(0), dim=0)
                scores[:, label] = features @ anchors[label]
                scores[rows, label] = (features[rows] * F.normalize(sums.sum(0) - sums[own])).sum(1)
        nearest = scores.amax(1)
        return cls(anchors, torch.zeros(len(anchors)), nearest[:0]).knowing(nearest), nearest

    def knowing(self, scores: Tensor) -> Self:
        """With these [N] as the scores of held-out pictures."""
        kept = torch.linspace(0, len(scores) - 1, min(len(scores), MAX_SCORES_KEPT)).round().long()
        return replace(self, known_scores=scores.sort().values[kept])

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
                "This classifier has no held-out pictures to set a threshold on, so it cannot "
                "reject any. Leave --reject out, or make it with `cliptune fit`."
            )
        # A new picture falls below the k-th of n with probability k / (n + 1).
        place = (share * (len(self.known_scores) + 1) - 1) / max(len(self.known_scores) - 1, 1)
        return float(self.known_scores.quantile(min(max(place, 0), 1)))


@dataclass(frozen=True)
class Confidence:
    """A classifier's calibration, and its measure of familiarity."""

    name_features: Tensor  # Unit [C, D]. SigLIP's own score is by these.
    familiarity: Familiarity
    logit_factor: float = 1.0  # One over the temperature, where the weights do not hold it.
    logit_offsets: Tensor | None = None  # [C], added after that.

    @classmethod
    def of_names(cls, text: Tensor) -> Self:
        """With no pictures at all, familiarity is the cosine with the nearest name."""
        return cls(text, Familiarity(text, text.new_zeros(len(text)), text.new_zeros(0)))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{**state, "familiarity": Familiarity(**state["familiarity"])})

    def calibrated(self, logits: Tensor) -> Tensor:
        """A method's own [N, C] -> calibrated ones."""
        logits = logits * self.logit_factor
        return logits if self.logit_offsets is None else logits + self.logit_offsets

    def state(self) -> dict[str, Any]:
        """Tensors and numbers alone, for a checkpoint."""
        return asdict(self)
