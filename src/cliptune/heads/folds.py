"""Which pictures are held out together."""

import torch
from torch import Tensor

MOST_FOLDS = 5
NEVER = -1


def deal_folds(labels: Tensor, seed: int) -> Tensor:
    """Each picture's fold [N], with every class spread evenly. A class's only one has `NEVER`."""
    counts = labels.bincount()[labels]
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    order = order[counts[order] > 1]
    order = order[labels[order].argsort(stable=True)]
    folds = torch.full_like(labels, NEVER)
    if len(order):
        folds[order] = torch.arange(len(order)) % min(MOST_FOLDS, int(counts[order].median()))
    return folds


def each_fold(folds: Tensor) -> list[Tensor]:
    """For each, which pictures it holds out: bool [N]."""
    return [folds == fold for fold in range(int(folds.max()) + 1)]
