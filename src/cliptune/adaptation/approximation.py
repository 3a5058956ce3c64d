"""Spends an episodic method's work only where the answer is in doubt.

Thresholds are in logits, which are log odds on any backbone. docs/methods.md has their origin.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from torch import Tensor

from .objectives import most_confident
from .view_features import Views

SURE_LEAD = 3.0  # Of view 0's best class over its second.
AGREEING_LEAD, AGREEING_SHARE = 0.5, 0.5  # Of the same class, in each of the more confident views.
SHARE_OF_REACH = 0.5  # Tuning on real views seldom does as much harm as it could.
MIN_PROBABILITY = 0.003  # Of a class that gets text passes.
CONFIDENT_SHARE = 0.25  # Of the views, in which a class may show that probability.
MIN_CLASSES = 4
FIRST_ROUND = 4


def rounds(count: int) -> Iterator[int]:
    """The numbers of views at which to stop and look, short of all."""
    seen = FIRST_ROUND
    while seen < count:
        yield seen
        seen *= 2


def lead_of(label: Tensor, logits: Tensor) -> Tensor:
    """How far that class is ahead of the best other: [..., C] -> [...]."""
    return logits[..., label] - logits.index_fill(-1, label, -math.inf).amax(-1)


@dataclass
class Approximation:
    """`caution` multiplies every threshold. `views_used` grows by one entry for each image."""

    caution: float = 1.0
    views_used: list[int] = field(default_factory=list)

    def is_sure(self, logits: Tensor) -> bool:
        """Of view 0's [C]."""
        return bool(lead_of(logits.argmax(), logits) >= self.caution * SURE_LEAD)

    def classify(
        self,
        first_views: Callable[[int], Views],
        count: int,
        untuned_logits: Callable[[Views], Tensor],
        adapt: Callable[[Views], Tensor],
        reach: Callable[[Views, Tensor], float],
    ) -> Tensor:
        """One image's logits [1, C]. If it leaves early, they are view 0's, untuned."""
        views = first_views(1)
        centre = untuned_logits(views)[0, 0]
        answer, lead = centre.argmax(), float(lead_of(centre.argmax(), centre))
        if self.is_sure(centre):
            return self._counted(centre[None], 1)
        at_risk = SHARE_OF_REACH * reach(views, centre)
        if lead > self.caution * at_risk:
            return self._counted(centre[None], 1)
        enough = max(AGREEING_LEAD, at_risk) if math.isfinite(at_risk) else AGREEING_LEAD
        for seen in rounds(count):
            logits = untuned_logits(first_views(seen))[0]
            leads = lead_of(answer, logits[most_confident(logits, AGREEING_SHARE)])
            if leads.min() > self.caution * enough:
                return self._counted(centre[None], seen)
        views = first_views(count)
        plausible = plausible_classes(untuned_logits(views)[0], MIN_PROBABILITY / self.caution)
        return self._counted(adapt(replace(views, plausible=plausible)), count)

    def take_views_used(self, images: int) -> list[int]:
        """Those of the last batch. There are none if a plugin's `infer` went its own way."""
        used, self.views_used = self.views_used, []
        return used if len(used) == images else []

    def _counted(self, logits: Tensor, views: int) -> Tensor:
        self.views_used.append(views)
        return logits


def plausible_classes(logits: Tensor, min_probability: float) -> Tensor | None:
    """Of one image's views [N, C]: those as likely in view 0 or a confident one, ascending.

    None if they are over half of all. They need a third text pass, as the first is not shared.
    """
    views = [0, *most_confident(logits, CONFIDENT_SHARE).tolist()]
    best = logits[views].softmax(1).amax(0)
    count = max(MIN_CLASSES, int((best >= min_probability).sum()))
    return best.topk(count).indices.sort().values if 2 * count <= len(best) else None
