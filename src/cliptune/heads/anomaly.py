"""How unlike the normal pictures each patch of a picture is.

It is the cosine distance to the nearest normal patch, as in AnomalyDINO (Damm et al. 2024,
https://arxiv.org/abs/2405.14529), among a bounded number of them, as in PatchCore.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from .training_set import sums_by

# The bank is made of parts that know nothing of each other. Patches that were chosen together would
# leave a hole where a picture is held out, and its score would be higher than a new picture's.
BANK_SIZE, BANKS = 4096, 24
ODDEST = 6  # A picture's score is their mean. A share would lose a small defect in a large picture.
NORMAL, NO_KIND = -2, -1  # In place of a defect's kind.
MIN_SPREAD, ROUNDING = 1e-3, 1e-4
MIN_DEFECTS, FOLDS = 4, 8
PATCHES_OF_A_DEFECT = (30, 12, 6, 3, 3)  # In each round of finding them.
# Likeness to the known defects only adds to the distance, so that it hides no other kind. It counts
# this many times, from one standard deviation above the normal pictures'.
DEFECTS_WEIGHT = 2.0
MIN_GAIN, STANDARD_ERRORS = 0.08, 1.5  # Of the AUROC, for bad pictures to be learned from.

Linear = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Detector:
    """Its scores are in standard deviations above the median normal picture's."""

    bank: Tensor  # [K, D]: normal patches
    parts: Tensor  # [K]: which of the BANKS each is in
    direction: Tensor  # [D + 1]: towards the known defects, with a bias; or zero
    centre: Tensor
    spread: Tensor
    kind_weight: Tensor  # [kinds, D]
    kind_bias: Tensor

    def __call__(self, patches: Tensor, linear: Linear = F.linear) -> Tensor:
        """Unit [..., D] -> [...]. `linear` may be a faster one."""
        likeness = (patches @ self.direction[:-1] + self.direction[-1]).relu()
        return (distances(patches, self.bank, linear) + likeness - self.centre) / self.spread

    def without(self, part: Tensor | int) -> Self:
        return replace(self, bank=self.bank[self.parts != part])

    def as_if_new(self, patches: Tensor) -> Self:
        """Without the part that has this picture's own patches [P, D], if it has learned them."""
        own = self.parts[distances(self.bank, patches) < ROUNDING].long().bincount(minlength=1)
        return self.without(own.argmax()) if own.max() >= ODDEST else self

    def kinds(self, patches: Tensor, scores: Tensor) -> Tensor:
        """[N, P, D] with their scores [N, P] -> the likeliest [N]."""
        return (_oddest(patches, scores, ODDEST) @ self.kind_weight.T + self.kind_bias).argmax(1)


class Detection(NamedTuple):
    detector: Detector
    folds: Tensor  # [N]: the part that each picture was scored without, or -1
    scores: Tensor  # [N]
    gain: float | None  # Of the AUROC, by learning from the bad pictures, if that was tried.


def distances(patches: Tensor, bank: Tensor, linear: Linear = F.linear) -> Tensor:
    return 1 - linear(patches, bank).amax(-1)


def picture_scores(scores: Tensor) -> Tensor:
    """[N, P] -> [N]."""
    return scores.topk(min(ODDEST, scores.shape[1])).values.mean(1)


def spanning(patches: Tensor, count: int) -> Tensor:
    """[N, P, D] -> [N count, D]. In turns, each picture gives its farthest from the chosen."""
    pictures, chosen = torch.arange(len(patches)), []
    cosines = -patches @ patches.mean((0, 1))
    nearest = torch.full_like(cosines, -1)
    for _ in range(min(count, patches.shape[1])):
        chosen.append(patches[pictures, cosines.argmin(1)])
        cosines = nearest = nearest.maximum((patches @ chosen[-1].T).amax(2))
    return torch.cat(chosen)


def fit_detector(
    patches: Tensor, kinds: Tensor, blocks: Tensor, size: int = BANK_SIZE
) -> Detection:
    """From unit patches [N, P, D], the normal pictures first, which are of two blocks or more.

    `kinds` [N] are NORMAL, NO_KIND or a number from 0. The `blocks` [N] are held out together.
    """
    count = int((is_normal := kinds == NORMAL).sum())
    distinct = blocks[:count].unique()
    folds = (torch.searchsorted(distinct, blocks) % BANKS).where(torch.isin(blocks, distinct), -1)
    members = (patches[is_normal & (folds == fold)] for fold in range(min(BANKS, len(distinct))))
    banks = [spanning(own, max(size // count, 1)) for own in members]
    parts = torch.cat([torch.full([len(own)], fold) for fold, own in enumerate(banks)])
    bank = torch.cat(banks).half().float()  # As it is stored.
    pairs = zip(patches, folds, strict=True)
    maps = torch.stack([distances(own, bank[parts != fold]) for own, fold in pairs])
    direction, gain = torch.zeros(patches.shape[2] + 1), None
    if len(blocks[count:].unique()) >= MIN_DEFECTS:
        maps, direction, gain = _with_defects(patches, maps, is_normal, blocks)
    scores = picture_scores(maps)
    centre, spread = scores[:count].median(), scores[:count].std().clamp(min=MIN_SPREAD)
    detector = Detector(bank, parts, direction, centre, spread, *_kinds(patches, maps, kinds))
    return Detection(detector, folds, (scores - centre) / spread, gain)


def _share_below(scores: Tensor, is_normal: Tensor) -> Tensor:
    """For each bad picture, the share of normal ones that score less. Their mean is the AUROC."""
    return torch.searchsorted(scores[is_normal].sort().values, scores[~is_normal]) / is_normal.sum()


def _with_defects(
    patches: Tensor, maps: Tensor, is_normal: Tensor, blocks: Tensor
) -> tuple[Tensor, Tensor, float]:
    """The held-out maps [N, P] and the direction, with the defects only if those clearly help."""
    folds = torch.empty_like(blocks)
    for rows in (is_normal, ~is_normal):
        folds[rows] = blocks[rows].unique(return_inverse=True)[1] % FOLDS
    moments = [_moments(patches[is_normal & (folds == fold)]) for fold in range(FOLDS)]
    whole, along = torch.stack(moments).sum(0), torch.zeros_like(maps)
    for fold, own in enumerate(moments):
        rows = ~is_normal & (folds != fold)
        centre, direction = _towards_defects(whole - own, patches[rows], maps[rows])
        along[folds == fold] = (patches[folds == fold] - centre) @ direction
    spreads = [picture_scores(one[is_normal]).std().clamp(min=MIN_SPREAD) for one in (maps, along)]
    weight = DEFECTS_WEIGHT * spreads[0] / spreads[1]
    start = picture_scores(along[is_normal]).median() + spreads[1]
    both = maps + weight * (along - start).relu()
    without, together = (_share_below(picture_scores(one), is_normal) for one in (maps, both))
    gain = float((gains := together - without).mean())
    error = gains.std() / math.sqrt(len(blocks[~is_normal].unique()))
    if gain < max(MIN_GAIN, STANDARD_ERRORS * float(error)):
        return maps, torch.zeros(len(whole)), gain
    centre, direction = _towards_defects(whole, patches[~is_normal], maps[~is_normal])
    return both, weight * torch.cat([direction, -(centre @ direction + start)[None]]), gain


def _towards_defects(moments: Tensor, bad: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """The normal centre, and Fisher's direction [D], along which normal patches spread by one.

    Nobody has said where the defects are. At first they are a picture's oddest patches, and then
    those that are most like the other pictures' defects.
    """
    centre, covariance, precision = _gaussian(moments)
    for count in PATCHES_OF_A_DEFECT:
        each = (_oddest(bad, maps, count) - centre) @ precision
        maps = torch.einsum("npd,nd->np", bad, each.sum(0) - each)
    direction = each.mean(0)
    return centre, direction / (direction @ covariance @ direction).clamp(min=1e-9).sqrt()


def _kinds(patches: Tensor, maps: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
    """A linear layer that finds the nearest mean of a kind's oddest patches."""
    rows, count = kinds > NO_KIND, max(int(kinds.max()) + 1, 0)
    means = sums_by(_oddest(patches[rows], maps[rows], ODDEST), kinds[rows], count)
    means /= kinds[rows].bincount(minlength=count)[:, None]
    return means, -means.square().sum(1) / 2


def _oddest(patches: Tensor, scores: Tensor, count: int) -> Tensor:
    """Their mean, [N, D]."""
    places = scores.topk(min(count, scores.shape[1])).indices
    return patches.gather(1, places[..., None].expand(-1, -1, patches.shape[2])).mean(1)


def _moments(patches: Tensor) -> Tensor:
    """[D + 1, D + 1]: the sums of products, with a column of ones. Those of two sets add up."""
    rows = F.pad(patches.flatten(0, 1), (0, 1), value=1)
    return rows.T @ rows


def _gaussian(moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, the covariance, and the inverse of that when it is shrunk half way."""
    means = moments / moments[-1, -1]
    centre = means[-1, :-1]
    covariance = means[:-1, :-1] - centre.outer(centre)
    ridge = covariance.diag().mean().clamp(min=1e-9) * torch.eye(len(centre))
    return centre, covariance, (covariance + ridge).inverse()
