"""R-TPT: Robust Test-Time Prompt Tuning (https://arxiv.org/abs/2504.11195)."""

from dataclasses import dataclass

from torch import Tensor

from cliptune.adaptation import Episode, entropy
from cliptune.engine import TRAINER_REGISTRY, option

from .tpt import TPT, TPTOptions


@dataclass(frozen=True)
class RTPTOptions(TPTOptions):
    NEIGHBOURS: int = option(20, least=1)  # Of each view, for its weight.
    TEMPERATURE: float = option(0.01, above=0)  # Of the views' weights.


@TRAINER_REGISTRY.register()
class RTPT(TPT):
    """Sharpens each kept view on its own, then trusts the views that resemble many others."""

    options: RTPTOptions
    revision = 1

    def loss(self, episode: Episode, kept: Tensor) -> Tensor:
        return entropy(episode.logits(kept)).mean(1)

    def conclude(self, episode: Episode) -> Tensor:
        features = episode.views.features
        neighbours = min(self.options.NEIGHBOURS, features.shape[1] - 1)
        # A view is never its own neighbour. The authors' code drops cosines of 1 or more, which
        # leaves that to rounding.
        nearest = (features @ features.mT).topk(neighbours + 1).values[..., 1:]
        reliability = nearest.sum(-1) / max(neighbours, 1)
        weights = (reliability / self.options.TEMPERATURE).softmax(-1)
        return (weights[..., None] * episode.logits()).sum(1)
