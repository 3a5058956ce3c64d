"""TPT: Test-Time Prompt Tuning (https://arxiv.org/abs/2209.07511)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cliptune.adaptation import (
    WEIGHT_GROUPS,
    Episode,
    Views,
    WeightsEpisode,
    marginal_entropy,
    most_confident,
    prompt_episode,
    reach_of_tuning,
)
from cliptune.backbone import Clip
from cliptune.engine import TRAINER_REGISTRY, AdaptiveOptions, AdaptiveTrainer, option


@dataclass(frozen=True)
class TPTOptions(AdaptiveOptions):
    SELECTION_P: float = option(0.1, above=0, most=1)  # The share of views that is kept.
    STEPS: int = option(1, least=0)  # Further steps keep the first selection.
    # 0.005. TPS has 0.001 outside the ImageNet family, PromptAlign 0.04 on it and the authors' or
    # 0.0005 outside, and weights have 0.00025.
    LR: float = option(None, least=0)
    # What is tuned. Weights are tuned with SGD, which is our choice, on a copy for each image.
    PARAMS: str = option("prompt", choices=("prompt", *WEIGHT_GROUPS))


@TRAINER_REGISTRY.register()
class TPT(AdaptiveTrainer):
    """Tunes the prompt on each test image, until its confident views agree."""

    options: TPTOptions
    revision = 1

    def adapt(self, views: Views) -> Tensor:
        episode = self.reset(views)
        kept = most_confident(episode.untuned_logits, self.options.SELECTION_P)
        for _ in range(self.options.STEPS):
            with torch.enable_grad():
                episode.step(self.loss(episode, kept))
        return self.conclude(episode)

    def reset(self, views: Views) -> Episode:
        """The starting prompt and a new optimiser, for each image."""
        tuned, lr = self.options.PARAMS, self.options.LR
        if tuned == "prompt":
            return prompt_episode(self.start, views, lr)
        return WeightsEpisode(self._scratch, tuned, self.start, views, lr)

    def loss(self, episode: Episode, kept: Tensor) -> Tensor:
        """The entropy of the mean probability over the kept views [B, n] -> [B]."""
        return marginal_entropy(episode.logits(kept))

    def conclude(self, episode: Episode) -> Tensor:
        """The prediction after tuning: [B, C]."""
        return episode.centre_logits()

    def answer_reach(self, centre: Views, logits: Tensor) -> float:
        """It is bounded where AdamW tunes, and view 0 alone gives the answer."""
        is_own = (type(self).adapt, type(self).conclude) == (TPT.adapt, TPT.conclude)
        if is_own and self.options.PARAMS == "prompt":
            return reach_of_tuning(self.reset, self.options.STEPS, centre, logits)
        return super().answer_reach(centre, logits)

    def automatic_options(self) -> dict[str, Any]:
        if self.options.PARAMS == "prompt":
            return super().automatic_options() | {"LR": 0.005}
        return {"AUGMIX": True, "LR": 0.00025}  # The paper gives no rate; this is MEMO's.

    @property
    def test_batch_size(self) -> int:
        return super().test_batch_size if self.options.PARAMS == "prompt" else 1

    @cached_property
    def _scratch(self) -> Clip:
        return self.clip.scratch_copy()
