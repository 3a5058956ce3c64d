"""Majority votes among an image's views."""

import torch
from torch import Tensor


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
