"""MTA: MeanShift for Test-time Augmentation (https://arxiv.org/abs/2405.02266)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cliptune.adaptation import Views
from cliptune.engine import TRAINER_REGISTRY, AdaptiveOptions, AdaptiveTrainer
from cliptune.prompts import unit

ROUNDS, TOLERANCE = 5, 1e-6
NEIGHBOUR_SHARE, AFFINITY_WEIGHT, TEMPERATURE = 0.3, 4.0, 0.2


@dataclass(frozen=True)
class MTAOptions(AdaptiveOptions):
    AUGMIX: bool = False


@TRAINER_REGISTRY.register()
class MTA(AdaptiveTrainer):
    """No tuning: classifies the mode of the views' features, with outlying views weighed down."""

    options: MTAOptions
    revision = 1

    def adapt(self, views: Views) -> Tensor:
        features, classes = views.features, self.start.class_features(views)
        probabilities = self.clip.logits(features, classes).softmax(-1)
        affinity = probabilities @ probabilities.mT
        count = features.shape[1]
        neighbours = min(count - 1, max(1, int(NEIGHBOUR_SHARE * (count - 1))))
        nearest = torch.cdist(features, features).topk(neighbours + 1, largest=False).values
        # Twice the squared bandwidth. The floor is for a picture whose views are all alike.
        spread = (nearest[..., 1:].square().sum(-1) / max(neighbours, 1)).clamp(min=1e-6)

        def kernel(mode: Tensor) -> Tensor:
            return (-(features - mode[:, None]).square().sum(-1) / spread).exp()

        def weigh(inliers: Tensor, density: Tensor) -> Tensor:
            agreement = (affinity @ inliers[..., None])[..., 0]
            return ((density + AFFINITY_WEIGHT * agreement) / TEMPERATURE).softmax(-1)

        def shift(mode: Tensor, inliers: Tensor) -> Tensor:
            return unit(((inliers * kernel(mode))[..., None] * features).sum(1))

        mode, inliers = features[:, 0], torch.full_like(spread, 1 / count)
        for _ in range(ROUNDS):
            inliers = _settle(partial(weigh, density=kernel(mode)), inliers)
            mode = _settle(partial(shift, inliers=inliers), mode)
        return self.clip.logits(mode[:, None], classes)[:, 0]


def _settle(update: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
    """Update each row of `value` [B, X] up to ROUNDS times, until it stops changing."""
    moving = torch.ones_like(value[:, :1], dtype=torch.bool)
    for _ in range(ROUNDS):
        previous, value = value, torch.where(moving, update(value), value)
        moving = (value - previous).norm(dim=-1, keepdim=True) >= TOLERANCE
    return value
