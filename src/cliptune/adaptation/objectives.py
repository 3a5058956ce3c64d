"""Entropies, in nats, and TPT's confidence selection."""

import math

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """[..., C] -> [...]."""
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def log_mean_probability(logits: Tensor) -> Tensor:
    """The logarithm of the views' mean probability: [B, N, C] -> [B, C]."""
    return logits.log_softmax(-1).logsumexp(-2) - math.log(logits.shape[-2])


def marginal_entropy(logits: Tensor) -> Tensor:
    """The entropy of the views' mean probability: [B, N, C] -> [B]."""
    return entropy(log_mean_probability(logits))


def most_confident(logits: Tensor, share: float) -> Tensor:
    """[B, N, C] -> [B, n]: the floor(share N) views of lowest entropy, in order. At least one."""
    count = max(1, int(logits.shape[-2] * share))
    return entropy(logits).argsort(dim=-1, stable=True)[..., :count]


def take(per_view: Tensor, views: Tensor) -> Tensor:
    """[B, N, X] at the indices [B, n] -> [B, n, X]."""
    return per_view.take_along_dim(views[..., None], dim=-2)
