"""A control for TPT: its views and its selection, without its tuning."""

from dataclasses import dataclass

from torch import Tensor

from cliptune.adaptation import Views, log_mean_probability, most_confident, take
from cliptune.engine import TRAINER_REGISTRY, AdaptiveOptions, AdaptiveTrainer, option


@dataclass(frozen=True)
class ControlOptions(AdaptiveOptions):
    SELECTION_P: float = option(0.1, above=0, most=1)  # The share of views that is kept.


@TRAINER_REGISTRY.register()
class ViewAverage(AdaptiveTrainer):
    """The mean probability of TPT's confident views, with no tuning."""

    options: ControlOptions
    revision = 1

    def adapt(self, views: Views) -> Tensor:
        logits = self.untuned_logits(views)
        return self.combine(take(logits, most_confident(logits, self.options.SELECTION_P)))

    def combine(self, logits: Tensor) -> Tensor:
        """[B, n, C] -> [B, C]."""
        return log_mean_probability(logits)
