"""What an image's views say together: entropies in nats, confidence selection, and votes."""

import math

import torch
from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """Of logits [..., C] -> [...]."""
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


def vote_counts(logits: Tensor) -> Tensor:
    """How many views put each class first: [B, N, C] -> [B, C]."""
    votes = logits.argmax(-1)
    return torch.zeros_like(logits[:, 0]).scatter_add(1, votes, logits.new_ones(votes.shape))


def leaders(counts: Tensor) -> Tensor:
    """Which classes have the most votes: [B, C] -> bool [B, C]."""
    return counts == counts.amax(-1, keepdim=True)


def vote_logits(counts: Tensor, preference: Tensor) -> Tensor:
    """Logits [B, C] whose softmax is each class's share of the votes, within a thousandth of one.

    The logits `preference` [B, C] settle a tie, and rank the classes that got no vote.
    """
    winner = preference.masked_fill(~leaders(counts), -torch.inf).argmax(-1, keepdim=True)
    counts = counts.scatter_add(1, winner, counts.new_full(winner.shape, 5e-4))
    return torch.logaddexp(counts.log(), preference.log_softmax(-1) - 12)
