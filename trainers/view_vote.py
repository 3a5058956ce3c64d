"""A control for TPT: its views and its selection, without its tuning."""

from torch import Tensor

from cliptune.adaptation import vote_counts, vote_logits
from cliptune.engine import TRAINER_REGISTRY

from .view_average import ViewAverage


@TRAINER_REGISTRY.register()
class ViewVote(ViewAverage):
    """The majority vote of TPT's confident views, with no tuning."""

    revision = 1

    def combine(self, logits: Tensor) -> Tensor:
        return vote_logits(vote_counts(logits), preference=super().combine(logits))
