"""SOTA: Self-adaptive Optimal Transport with several encoders (https://arxiv.org/abs/2506.13723)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cliptune.adaptation import Views
from cliptune.engine import TRAINER_REGISTRY, TransductiveTrainer, UnlabelledOptions, option
from cliptune.heads import Clusters
from cliptune.prompts import unit

from .transclip import authors_templates

ROUNDS, SCALINGS, TOLERANCE = 10, 15, 1e-5
TOO_FEW = (
    "SOTA shares the images out evenly among the classes, so with fewer images than classes its "
    "answers mean little. StatA suits such batches."
)


@dataclass(frozen=True)
class SOTAOptions(UnlabelledOptions):
    ENCODER: str = "facebook/dinov2-small"  # Or none. The authors use a ViT-L of DINOv2 or DINOv3.
    EPSILON: float = option(0.01, above=0)  # The transport's temperature.


@TRAINER_REGISTRY.register()
class SOTA(TransductiveTrainer):
    """Clusters the whole test set in two encoders' features, into classes of equal size."""

    options: SOTAOptions
    revision = 1

    @property
    def second_encoder(self) -> str:
        return self.options.ENCODER

    def transduce(self, views: Views) -> Tensor:
        pooled = self.pooled(views)
        if len(pooled.logits) < self.dataset.num_classes:
            self.dataset.note(TOO_FEW)
        prior = pooled.log_probabilities.exp()
        features = [pooled.features, *([] if views.second is None else [views.second])]
        mixtures = [Clusters(unit(one), prior) for one in features]
        weights = prior.new_ones(len(mixtures))
        for _ in range(ROUNDS):
            posteriors = torch.stack([mixture.posterior() for mixture in mixtures])
            fused = prior + torch.tensordot(weights / weights.sum(), posteriors, 1)
            logits = balanced((fused - fused.amax(1, keepdim=True)) / self.options.EPSILON)
            weights = (posteriors.argmax(2) == logits.argmax(1)).sum(1).clamp(min=1e-8)
            for mixture in mixtures:
                mixture.soft_labels = logits.exp()
                mixture.update_gaussians()
        return logits

    def default_templates(self) -> list[str]:
        return authors_templates(self.dataset)


def balanced(logits: Tensor) -> Tensor:
    """Sinkhorn's scaling of [N, C] towards equal classes, in logarithms, which cannot underflow."""
    images = len(logits)
    logits = logits - logits.logsumexp((0, 1)) + math.log(images)
    for _ in range(SCALINGS):
        before, logits = logits, logits.log_softmax(0).log_softmax(1)
        if (logits.exp() - before.exp()).abs().max() < TOLERANCE * images:
            break
    return logits
