"""Which pictures to label next: at first typical ones, and later unsure and varied ones."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .copies import copy_distances
from .training_set import principal_axes, sample_of, standardization

MAX_CLUSTERED, AXES = 10_000, 64
RESTARTS_TIMES_CLUSTERS = 200  # A few clusters depend much on where k-means starts.
RANDOM_SHARE = 0.25  # Of the later ones. Only these can tell how good the classifier is.
UNSURE_SHARE, UNSURE_A_SUGGESTION = 0.3, 10  # The more of these two are the unsure pictures.
MAX_PASSED_OVER = 2000  # Copies, before it is taken that nothing else is left.
AT_ONCE = 256


class Suggestions(NamedTuple):
    """Indices of pictures."""

    picked: list[int]
    random: list[int]


def suggest(
    features: Tensor,
    widths: Sequence[int],
    taken: Tensor,
    count: int,
    seed: int,
    margins: Tensor | None = None,
) -> Suggestions:
    """Up to `count` of the pictures [N, D], none of them a copy of another or of one that is
    `taken`, bool [N]. `margins` [N] are a classifier's, and lowest where it is unsure.
    """
    generator = torch.Generator().manual_seed(seed)
    free = torch.randperm(len(features), generator=generator)
    free, earlier = free[~taken[free]], taken.nonzero()[:, 0]
    distinct = _Distinct(features[:, : widths[0]].contiguous(), earlier.tolist())
    random = []
    if margins is None:
        pictures = torch.cat([earlier, free[:MAX_CLUSTERED]])
    else:
        random = distinct.take(iter(free.tolist()), round(RANDOM_SHARE * count))
        unsure = max(int(UNSURE_SHARE * len(free)), UNSURE_A_SUGGESTION * count)
        pictures = free[margins[free].argsort(stable=True)[: min(unsure, MAX_CLUSTERED)]]
    if not len(free) or not (wanted := count - len(random)):
        return Suggestions([], random)
    ranked = _centres_first(_points(features[pictures], widths), taken[pictures], wanted, seed)
    order = chain((int(pictures[at]) for at in ranked), free.tolist())
    return Suggestions(distinct.take(order, wanted), random)


def _points(features: Tensor, widths: Sequence[int]) -> Tensor:
    centre, scales = standardization(features, widths)
    features = (features - centre).mul_(scales)
    centre, axes = principal_axes(sample_of(features, MAX_CLUSTERED), AXES)
    return F.normalize((features - centre) @ axes)


def _centres_first(points: Tensor, taken: Tensor, count: int, seed: int) -> list[int]:
    """The point nearest to each centroid of k-means, then the next nearest, and so on.

    As in TypiClust, there is a further cluster for each point that is taken, and the clusters with
    the fewest of those come first, and among them the largest.
    """
    from sklearn.cluster import KMeans

    clusters = min(count + min(int(taken.sum()), RESTARTS_TIMES_CLUSTERS), len(points))
    restarts = min(max(RESTARTS_TIMES_CLUSTERS // clusters, 1), 10)
    with warnings.catch_warnings(action="ignore"):  # That copies leave fewer distinct points.
        found = KMeans(clusters, n_init=restarts, random_state=seed).fit(points.numpy())
    cluster = torch.from_numpy(found.labels_).long()
    nearest = (points - torch.from_numpy(found.cluster_centers_)[cluster]).norm(dim=1).argsort()
    members = [nearest[cluster[nearest] == one] for one in range(clusters)]
    members.sort(key=lambda own: (int(taken[own].sum()), -len(own)))
    ranks = zip_longest(*(own[~taken[own]].tolist() for own in members))
    return [point for rank in ranks for point in rank if point is not None]


class _Distinct:
    """Takes pictures, passing over the copies of those that have been taken."""

    def __init__(self, embeddings: Tensor, taken: list[int]) -> None:
        self._embeddings, self._taken = embeddings, taken

    def take(self, order: Iterator[int], count: int) -> list[int]:
        chosen: list[int] = []
        order = islice(order, count + MAX_PASSED_OVER)
        while len(chosen) < count and (batch := list(islice(order, min(2 * count, AT_ONCE)))):
            own, first = self._embeddings[batch], len(self._taken)
            distances = 1 - own @ self._embeddings[[*self._taken, *batch]].T
            are_copies = distances < copy_distances(own, self._embeddings)[:, None]
            is_out = are_copies[:, :first].any(1)
            for at, picture in enumerate(batch):
                if len(chosen) < count and not is_out[at]:
                    chosen.append(picture)
                    self._taken.append(picture)
                    is_out |= are_copies[:, first + at] | are_copies[at, first:]
        return chosen
