"""ZERO: Frustratingly Easy Test-Time Adaptation (https://arxiv.org/abs/2405.18330)."""

from dataclasses import dataclass

from torch import Tensor

from cliptune.adaptation import Views, leaders, most_confident, take, vote_counts, vote_logits
from cliptune.engine import TRAINER_REGISTRY, AdaptiveOptions, AdaptiveTrainer, option


@dataclass(frozen=True)
class ZEROOptions(AdaptiveOptions):
    SELECTION_P: float = option(0.3, above=0, most=1)  # The share of views that votes.
    AUGMIX: bool = False


@TRAINER_REGISTRY.register()
class ZERO(AdaptiveTrainer):
    """No tuning: the confident views vote, and the others settle a tie."""

    options: ZEROOptions
    revision = 1

    def adapt(self, views: Views) -> Tensor:
        logits = self.untuned_logits(views)
        by_confidence = take(logits, most_confident(logits, share=1))
        voters = most_confident(logits, self.options.SELECTION_P).shape[1]
        counts = vote_counts(by_confidence[:, :voters])
        discarded = by_confidence[:, voters:] if voters < logits.shape[1] else by_confidence

        # The first discarded view that votes for a tied class decides. Where there is none,
        # argmax gives 0, and the first discarded view's logits decide.
        votes_for_tied = leaders(counts).gather(1, discarded.argmax(-1))
        decider = votes_for_tied.int().argmax(1, keepdim=True)
        return vote_logits(counts, preference=take(discarded, decider)[:, 0])
