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

    Among mostly picked pictures, the random ones have folds of their own. So the estimate is of
    heads that lack a picture or two, and none of those that were picked to teach the most.
    """
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    labels, by_blocks = training.labels, replace(training, groups=training.blocks)
    is_alone = training.sizes[labels] == 1
    if 2 * (by_blocks.sizes[labels] > 1).sum() >= (training.sizes[labels] > 1).sum():
        training = by_blocks
    if (training.sizes > 1).sum() < 2:
        return []
    rows = (training.sizes[labels] > 1).nonzero()[:, 0]
    kept = training.rows(rows)
    most = MAX_CHEAP_FOLDS if is_cheap and len(rows) <= SMALL_SET else MAX_FOLDS
    count = min(
        MAX_FOLDS if training.is_mostly_picked else most, int(kept.sizes[kept.labels].median())
    )
    # The first goes through the groups one by one, which takes a minute at 100,000.
    kind = StratifiedGroupKFold if len(kept.groups.unique()) < len(rows) else StratifiedKFold
    with warnings.catch_warnings(action="ignore"):  # Of classes that are smaller than the count.
        folds = list(
            kind(count, shuffle=True, random_state=seed).split(rows, kept.labels, kept.groups)
        )
    everything = torch.arange(len(labels))
    splits = [Split.holding_out(torch.isin(everything, rows[own])) for _, own in folds if len(own)]
    if not training.is_mostly_picked:
        return splits
    # A random picture that is alone in its class stands for the classes that have none.
    is_sampled = ~training.is_picked & (is_alone | (training.sizes[labels] > 1))
    picked = [Split(one.train, one.held_out[training.is_picked[one.held_out]]) for one in splits]
    sampled = _folds_of(is_sampled, training.groups, most, seed)
    return [*sampled, *(one for one in picked if len(one.held_out))]


def folds_of_groups(training: TrainingSet, seed: int) -> list[Split]:
    """For several labels a picture: the blocks, or the groups if those are too few, at random."""
    for units in (training.blocks, training.groups):
        if len(units.unique()) >= MAX_FOLDS:
            most = MAX_CHEAP_FOLDS if len(units) <= SMALL_SET else MAX_FOLDS
            is_apart = training.is_picked & training.is_mostly_picked
            sampled = _folds_of(~is_apart, units, most, seed)
            return sampled + _folds_of(is_apart, units, MAX_FOLDS, seed)
    return []


def _folds_of(wanted: Tensor, units: Tensor, most: int, seed: int) -> list[Split]:
    """Of the pictures that are `wanted`, bool [N]. No fold learns from its own `units` [N]."""
    distinct = units[wanted].unique()
    lots = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(seed)) % most
    are_out = (torch.isin(units, distinct[lots == fold]) for fold in range(min(most, len(lots))))
    return [Split((~own).nonzero()[:, 0], (own & wanted).nonzero()[:, 0]) for own in are_out]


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
