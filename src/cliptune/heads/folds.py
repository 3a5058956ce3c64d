"""Which pictures are held out together, and from what."""

import warnings
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .training_set import TrainingSet

MAX_FOLDS = 5
# A fold's heads lack its pictures, which makes the estimate too low. On a small set that shows, so
# it gets more folds where they are cheap.
MAX_CHEAP_FOLDS, SMALL_SET = 10, 1000


@dataclass(frozen=True, eq=False)
class Split:
    """Indices of the pictures to learn from, and of those to answer."""

    train: Tensor
    held_out: Tensor

    @classmethod
    def holding_out(cls, mask: Tensor) -> "Split":
        return cls((~mask).nonzero()[:, 0], mask.nonzero()[:, 0])


def cross_validation(training: TrainingSet, seed: int, is_cheap: bool = False) -> list[Split]:
    """Each block is held out once, with every class spread evenly.

    A class that lies in one block is never held out: that would tell nothing of it. If this is so
    of most pictures, as where all have one `group`, the blocks are let go and the groups are kept.
    """
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    labels, by_blocks = training.labels, replace(training, groups=training.blocks)
    if 2 * (by_blocks.sizes[labels] > 1).sum() >= (training.sizes[labels] > 1).sum():
        training = by_blocks
    if (training.sizes > 1).sum() < 2:
        return []
    rows = (training.sizes[labels] > 1).nonzero()[:, 0]
    kept = training.rows(rows)
    most = MAX_CHEAP_FOLDS if is_cheap and len(rows) <= SMALL_SET else MAX_FOLDS
    count = min(most, int(kept.sizes[kept.labels].median()))
    # The first goes through the groups one by one, which takes a minute at 100,000.
    kind = StratifiedGroupKFold if len(kept.groups.unique()) < len(rows) else StratifiedKFold
    with warnings.catch_warnings(action="ignore"):  # Of classes that are smaller than the count.
        folds = list(
            kind(count, shuffle=True, random_state=seed).split(rows, kept.labels, kept.groups)
        )
    everything = torch.arange(len(labels))
    return [Split.holding_out(torch.isin(everything, rows[fold])) for _, fold in folds if len(fold)]


def folds_of_groups(training: TrainingSet, seed: int) -> list[Split]:
    """For several labels a picture: the blocks, or the groups if those are too few, at random."""
    for units in (training.blocks, training.groups):
        distinct, numbers = units.unique(return_inverse=True)
        if len(distinct) >= MAX_FOLDS:
            count = min(MAX_CHEAP_FOLDS if len(units) <= SMALL_SET else MAX_FOLDS, len(distinct))
            lots = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(seed))
            return [Split.holding_out(lots[numbers] % count == fold) for fold in range(count)]
    return []


def small_class_splits(training: TrainingSet, size: int, seed: int) -> list[Split]:
    """Larger classes in turn are cut down to `size` groups, 0 or 1, and the rest is held out.

    Cross-validation has no picture of a class that is so small, and would learn never to name it.
    """
    labels, groups = training.labels, training.groups
    generator = torch.Generator().manual_seed(seed)
    larger = (training.sizes > size).nonzero()[:, 0]
    larger = larger[torch.randperm(len(larger), generator=generator)]
    # A random picture of each class, whose group is the one that stays.
    order = torch.randperm(len(labels), generator=generator)
    first = order.new_full([training.classes], len(order) - 1)
    first.scatter_reduce_(0, labels[order], torch.arange(len(order)), "amin")
    stays = (groups == groups[order[first]][labels]) & bool(size)
    turns = (larger[turn::MAX_FOLDS] for turn in range(min(MAX_FOLDS, len(larger))))
    return [Split.holding_out(torch.isin(labels, turn) & ~stays) for turn in turns]
