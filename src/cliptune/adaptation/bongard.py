"""Rules that tell a Bongard task's two sides apart, and how far their answers can be trusted.

The constants were chosen on the validation tasks that docs/results.md names.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_SPREAD = 1e-4  # Raghuraman et al.'s, for a feature on which all supports agree.
MAX_FOLDS = 8
# Log odds for a margin of 1. Before the supports are seen, a rule is as likely worthless as not.
SLOPES = (0, 0, 0, 3, 6, 12)


class Sides(NamedTuple):
    """One task's features: its supports [P, D] and [N, D], and its queries [Q, D]."""

    positives: Tensor
    negatives: Tensor
    queries: Tensor

    def standardised(self) -> "Sides":
        """Each feature by its mean and spread among the supports."""
        spread, mean = torch.std_mean(torch.cat([self.positives, self.negatives]), 0)
        return Sides(*((part - mean) / (spread + MIN_SPREAD) for part in self))

    def margins(self, direction: Tensor, offset: Tensor | float = 0) -> Tensor:
        """The queries' [Q] under a linear rule, where the sides' mean supports lie 2 apart."""
        gap = (self.positives.mean(0) - self.negatives.mean(0)) @ direction
        return 2 * (self.queries @ direction + offset) / gap if gap > 0 else 0 * self.queries[:, 0]


Rule = Callable[[Sides], Tensor]  # -> the queries' margins [Q], above 0 on the positive side.


def nearest_mean(sides: Sides) -> Tensor:
    """A `Rule`: by the cosines with the sides' means, in standardised features."""
    sides = sides.standardised()
    positive, negative = (F.normalize(side.mean(0), dim=0) for side in sides[:2])
    return sides.margins(positive - negative)


def linear_svm(sides: Sides) -> Tensor:
    """A `Rule`: by the widest gap between the supports, in standardised features."""
    from sklearn.svm import SVC  # It takes a second to import.

    sides = sides.standardised()
    supports = torch.cat(sides[:2])
    is_positive = torch.arange(len(supports)) < len(sides.positives)
    svm = SVC(kernel="linear").fit(supports.numpy(), is_positive.numpy())
    return sides.margins(torch.tensor(svm.coef_[0]).to(supports), float(svm.intercept_[0]))


def held_out_margins(rule: Rule, sides: Sides) -> tuple[Tensor, Tensor]:
    """Each positive's and each negative's, by a rule that was made without it.

    A picture of each side is left out together. If one went alone, its side would always be the
    smaller, and the rule would lean away from the truth. A side of one picture gives no margins.
    """
    positives, negatives, queries = sides
    folds = min(len(positives), len(negatives), MAX_FOLDS)
    found = [(queries[:0, 0], queries[:0, 0])]
    for fold in range(folds if folds > 1 else 0):
        yes, no = (torch.arange(len(side)) % folds == fold for side in (positives, negatives))
        asked = torch.cat([positives[yes], negatives[no]])
        margins = rule(Sides(positives[~yes], negatives[~no], asked))
        found.append((margins[: yes.sum()], margins[yes.sum() :]))
    of_positives, of_negatives = map(torch.cat, zip(*found, strict=True))
    return of_positives, of_negatives


def calibrated(margins: Tensor, of_positives: Tensor, of_negatives: Tensor) -> Tensor:
    """Margins [Q] -> logits [Q, 2], positive first, given the supports' held-out margins.

    A dozen margins cannot fix one slope, so each of SLOPES counts as far as it explains them.
    """
    if len(of_positives) != len(of_negatives):  # A rule leans towards one of two uneven sides.
        lean = (of_positives.mean() + of_negatives.mean()) / 2
        margins, of_positives, of_negatives = (
            margins - lean,
            of_positives - lean,
            of_negatives - lean,
        )
    slopes = margins.new_tensor(SLOPES)[:, None]
    evidence = F.logsigmoid(slopes * torch.cat([of_positives, -of_negatives])).sum(1)
    each = F.logsigmoid(slopes[..., None] * torch.stack([margins, -margins], 1))
    return (evidence.log_softmax(0)[:, None, None] + each).logsumexp(0)
