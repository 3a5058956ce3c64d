"""Which pictures to label next: at first typical ones, and later unsure and varied ones."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .copies import copy_distances
from .mixture import nearest
from .training_set import principal_axes, sample_of, standardization

MAX_CLUSTERED, AXES = 10_000, 64
RESTARTS_TIMES_CLUSTERS = 200  # A few clusters depend much on where k-means starts.
RANDOM_SHARE = 0.25  # Of the later ones. Only these can tell how good the classifier is.
UNSURE_SHARE, UNSURE_A_SUGGESTION = 0.3, 10  # The more of these two are the unsure pictures.
NAMED_SHARE = 0.75  # Of the first ones: those that go to each class in turn.
NEIGHBOURS, EVENING_STEPS = 5, 10
# Of the later ones: those that may go to the classes that have no picture, and to each of them.
SEEKING_SHARE, SEEKING_A_CLASS = 0.5, 3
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
    by_names: Tensor | None = None,
) -> Suggestions:
    """Up to `count` of the pictures [N, D], none of them a copy of another or of one that is
    `taken`, bool [N]. `margins` [N] are a classifier's, and lowest where it is unsure.
    `by_names` [N, C] are zero-shot logits; with `margins`, only of the classes that lack a picture.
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
    points = _points(features[pictures], widths)
    ranked = _centres_first(points, taken[pictures], wanted, seed)
    first: list[int] = []
    if by_names is not None and margins is None:
        guesses = _even_guesses(by_names[pictures].softmax(1), points)
        in_turn = pictures[_each_class_in_turn(ranked, guesses, len(earlier))]
        first = distinct.take(iter(in_turn.tolist()), int(NAMED_SHARE * wanted))
    elif by_names is not None:
        sought = free[_nearest_to_names(by_names[free])]
        first = distinct.take(iter(sought.tolist()), int(SEEKING_SHARE * wanted))
    order = chain(pictures[ranked].tolist(), free.tolist())
    return Suggestions(first + distinct.take(order, wanted - len(first)), random)


def oddest(embeddings: Tensor, taken: Tensor, count: int, seed: int, scores: Tensor) -> Suggestions:
    """`suggest` for the highest `scores` [N], in order. Only the very same picture is a copy here,
    as one with a small defect is much like one without.
    """
    free = torch.randperm(len(scores), generator=torch.Generator().manual_seed(seed))
    same = embeddings[:, :AXES].unique(dim=0, return_inverse=True)[1]
    free = free[~torch.isin(same[free], same[taken])]
    distinct = list(dict(zip(same[free].tolist(), free.tolist(), strict=True)).values())
    drawn, score_of = round(RANDOM_SHARE * min(count, len(distinct))), scores.tolist().__getitem__
    return Suggestions(nlargest(count - drawn, distinct[drawn:], score_of), distinct[:drawn])


def _even_guesses(chances: Tensor, points: Tensor) -> list[int]:
    """Each point's class, by its neighbours too. Some names draw far more pictures than others,
    so the classes are made about equally common, by Sinkhorn's steps.
    """
    neighbours = nearest(points, points, NEIGHBOURS + 1)[1]
    chances = (chances + F.embedding_bag(neighbours, chances, mode="mean")).clamp(min=1e-9)
    for _ in range(EVENING_STEPS):
        chances = F.normalize(F.normalize(chances, 1, 0), 1, 1)
    return chances.argmax(1).tolist()


def _each_class_in_turn(ranked: list[int], guesses: list[int], taken: int) -> list[int]:
    """The first of each class, then the second, and so on. The first points are `taken`."""
    counts, turns = Counter(guesses[:taken]), {}
    for point in ranked:
        turns[point] = counts[guesses[point]]
        counts[guesses[point]] += 1
    return sorted(ranked, key=turns.__getitem__)


def _nearest_to_names(by_names: Tensor) -> Tensor:
    """The nearest to each name, then the next nearest, and so on; the best found name first.

    It goes by the logit, as a rare class's pictures often fit another name better still.
    """
    logits, nearest_first = by_names.topk(min(SEEKING_A_CLASS, len(by_names)), 0)
    return nearest_first[:, logits[0].argsort(descending=True)].flatten()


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
    inmost = (points - torch.from_numpy(found.cluster_centers_)[cluster]).norm(dim=1).argsort()
    members = [inmost[cluster[inmost] == one] for one in range(clusters)]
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
