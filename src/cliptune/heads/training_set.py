"""The features that a head learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

MIN_VARIANCE = 1e-6
VARIANCE_FLOOR = 0.1  # Of a feature's mean one. A few pictures leave some columns nearly constant.


@dataclass(frozen=True)
class TrainingSet:
    """On the CPU. A picture's row is its unit embedding, and then any further features."""

    features: Tensor  # [N, D]
    targets: Tensor  # bool [N, C]
    unlabelled: Tensor  # [M, D]
    # Each is [N], and numbers the pictures.
    groups: Tensor  # Copies, or frames of one film. They tell no more than one picture does.
    blocks: Tensor  # What is held out together: the groups, joined by those that the user gave.
    is_picked: Tensor  # bool [N]: chosen for what they would teach, and so no fair sample.
    widths: tuple[int, ...]  # Of the features, the embedding first. They sum to D.

    @classmethod
    def of(
        cls, features: Tensor, labels: Tensor, classes: int, groups: Tensor | None = None
    ) -> Self:
        """From one label a picture [N], which is below zero where there is none."""
        known = labels >= 0
        targets = labels[known, None] == torch.arange(classes)
        training = cls.of_targets(features[known], targets, features[~known])
        return training if groups is None else training.grouped(groups[known], groups[known])

    @classmethod
    def of_targets(
        cls, features: Tensor, targets: Tensor, unlabelled: Tensor, widths: Sequence[int] = ()
    ) -> Self:
        apart, widths = torch.arange(len(targets)), tuple(widths) or features.shape[1:]
        return cls(features, targets, unlabelled, apart, apart, apart < 0, tuple(widths))

    def grouped(self, groups: Tensor, blocks: Tensor) -> Self:
        return replace(self, groups=groups, blocks=blocks)

    @property
    def classes(self) -> int:
        return self.targets.shape[1]

    @property
    def is_mostly_picked(self) -> bool:
        """Whether the random pictures are a small sample beside picked ones, as after `suggest`."""
        return len(self.is_picked) / 2 < int(self.is_picked.sum()) < len(self.is_picked)

    @cached_property
    def labels(self) -> Tensor:
        """[N], for a learner that takes one label a picture."""
        return self.targets.byte().argmax(1)

    @cached_property
    def cells(self) -> Tensor:
        """[N]: the same number, from 0, for pictures of one group and one class."""
        return (self.groups * self.classes + self.labels).unique(return_inverse=True)[1]

    @property
    def kin(self) -> Tensor:
        """[N], below 2 N: the cells by blocks, or by groups for a class that lies in one block."""
        by_blocks = self.grouped(self.blocks, self.blocks)
        return by_blocks.cells.where(by_blocks.sizes[self.labels] > 1, len(self.cells) + self.cells)

    @cached_property
    def shares(self) -> Tensor:
        """[N]: the pictures of a cell count as one together."""
        return 1 / self.cells.bincount()[self.cells]

    @cached_property
    def sizes(self) -> Tensor:
        """[C]: how many groups each class has."""
        return self.labels.bincount(self.shares, self.classes).round().long()

    def rows(self, which: Tensor) -> Self:
        per_picture = "features", "targets", "groups", "blocks", "is_picked"
        return replace(self, **{name: getattr(self, name)[which] for name in per_picture})

    def narrowed(self, count: int = 1) -> Self:
        """With only its first features, by default the embedding."""
        widths = self.widths[:count]
        features, unlabelled = (one[:, : sum(widths)] for one in (self.features, self.unlabelled))
        return replace(self, features=features, unlabelled=unlabelled, widths=widths)

    def rescaled(self, centre: Tensor, scales: Tensor) -> Self:
        features, pool = ((one - centre).mul_(scales) for one in (self.features, self.unlabelled))
        return replace(self, features=features, unlabelled=pool)


def targets_of(labels: Sequence[Sequence[int]], classes: int) -> Tensor:
    """Each of N pictures' classes -> bool [N, C]."""
    targets = torch.zeros(len(labels), classes, dtype=torch.bool)
    pairs = [(at, label) for at, own in enumerate(labels) for label in own]
    targets[torch.tensor(pairs, dtype=torch.long).view(-1, 2).unbind(1)] = True
    return targets


def standardization(features: Tensor, widths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A centre and scales [D] that give each further feature the embedding's spread, in columns
    of about equal variance. The embedding stays as it is.
    """
    embedding, *further = features.split(list(widths), 1)
    centres, scales = [torch.zeros(widths[0])], [torch.ones(widths[0])]
    for part in further:
        variances = part.var(0, correction=int(len(part) > 1))
        evened = 1 / (variances + VARIANCE_FLOOR * variances.mean()).clamp(min=MIN_VARIANCE)
        spread = (evened @ variances).clamp(min=1)
        centres.append(part.mean(0))
        scales.append((evened * total_variance(embedding) / spread).sqrt())
    return torch.cat(centres), torch.cat(scales)


def total_variance(features: Tensor) -> Tensor:
    """The mean square distance from the centre."""
    return features.var(0, correction=int(len(features) > 1)).sum().clamp(min=MIN_VARIANCE)


def sums_by(features: Tensor, keys: Tensor, count: int) -> Tensor:
    """Of [N, D] by their keys [N], which are below `count`: [count, D]."""
    return features.new_zeros(count, features.shape[1]).index_add(0, keys, features)


def sample_of(rows: Tensor, most: int) -> Tensor:
    """All of them, or that many, the same each time."""
    if len(rows) <= most:
        return rows
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most]]


def principal_axes(features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The centre [D], and up to `count` directions [D, count] of most variance, roughly."""
    centre = features.mean(0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return centre, torch.svd_lowrank(features - centre, min(count, *features.shape), 1)[2]
