"""Finds copies of a picture, and frames of one film, from their features and thumbnails.

How near two pictures are says little by itself: satellite tiles are all alike, and photographs are
not. So a distance, one minus the cosine, is set against the other distances around it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.grouping import grouped

from .mixture import nearest
from .training_set import TrainingSet

NEIGHBOURS = 24  # The farthest of these shows how crowded a picture's surroundings are.
IDENTICAL, ROUNDING = 1e-4, 5e-7
# A copy is within this distance, and within this share of the farthest neighbour's.
COPY_DISTANCE, COPY_SHARE = 0.05, 0.15
# Frames are of one class, and within these shares of its usual distance and of the next class's.
FRAME_SHARE, FRAME_SHARE_OF_NEXT_CLASS = 0.52, 0.75
THUMBNAIL_DISTANCE = 0.01  # One minus the correlation of two thumbnails.
MAX_PICTURES_MEASURED = 256  # For a class's usual distance.
# Where all may look alike: the copies of one picture, and their distance. Different solar cells
# and tiles lay 0.012 apart or more.
MAX_COPIES, COPY_DISTANCE_OF_ALIKE = 8, 0.01
MAX_PAIRS_CONFIRMED = 500  # The least alike, as each takes a look at both pictures.

Confirm = Callable[[int, int], bool]


def find_groups(
    training: TrainingSet,
    given: Sequence[str],
    device: torch.device | str = "cpu",
    thumbnails: Mapping[int, Tensor] | None = None,
    confirm: Confirm | None = None,
) -> tuple[TrainingSet, Tensor]:
    """`given` names each picture's group where the user knows it, and is "" elsewhere. Some
    pictures may have square `thumbnails`, by their indices. Two with different labels are copies
    only if `confirm` agrees, as two kinds of apple can be as near as a picture and its copy.

    Returns the set with its groups and blocks, and the pairs [K, 2] of copies whose labels differ.
    """
    features, labels = training.narrowed().features, training.labels
    if (training.targets.sum(1) != 1).any():  # Each combination of labels counts as a class.
        labels = training.targets.unique(dim=0, return_inverse=True)[1]
    if not len(labels):
        return training, labels.view(0, 2)
    searched = features.to(device)
    cosines, neighbours = (one.cpu() for one in nearest(searched, searched, NEIGHBOURS + 1))
    distances, same_class = 1 - cosines, labels[neighbours] == labels[:, None]
    copy_reach = _copy_reach(distances[:, -1])
    next_class = distances.masked_fill(same_class, torch.inf).amin(1)
    usual = torch.minimum(_usual_distances(features, labels)[labels], distances[:, -1])
    frame_reach = torch.minimum(FRAME_SHARE * usual, FRAME_SHARE_OF_NEXT_CLASS * next_class)

    def within(reach: Tensor) -> Tensor:
        return distances < torch.minimum(reach[:, None], reach[neighbours])

    are_copies = within(copy_reach)
    copies = torch.stack([are_copies.nonzero()[:, 0], neighbours[are_copies]], 1)
    is_differing = labels[copies[:, 0]] != labels[copies[:, 1]]
    differing = copies[is_differing].sort(1).values.unique(dim=0)
    differing = _confirmed(differing, features, features, confirm)
    copies = torch.cat([copies[~is_differing], differing])
    # A random picture stands for the rest of its folder, which resembles the picked ones as much.
    same_kind = training.is_picked[neighbours] == training.is_picked[:, None]
    frames = _around_centres(neighbours, same_class & same_kind & within(frame_reach))
    found = [copies, frames, _alike_in_pixels(thumbnails or {}, labels.tolist())]
    return _grouped(training, torch.cat(found), given), differing


def find_copies(training: TrainingSet, given: Sequence[str]) -> TrainingSet:
    """`find_groups` for pictures that may all look alike. It finds no frames, takes many alike for
    a kind of product, and believes a user who gives two pictures different groups.
    """
    features, labels = training.features, training.labels
    cosines, neighbours = nearest(features, features, NEIGHBOURS + 1)
    reach = (COPY_SHARE * (1 - cosines[:, -1:])).clamp(ROUNDING, COPY_DISTANCE_OF_ALIKE)
    is_near = 1 - cosines < reach
    is_near &= (labels[neighbours] == labels[:, None]) & (is_near.sum(1, True) <= MAX_COPIES)
    near = _around_centres(neighbours, is_near).tolist()
    pairs = _pairs((a, b) for a, b in near if given[a] == given[b] or "" in (given[a], given[b]))
    return _grouped(training, pairs, given)


def _grouped(training: TrainingSet, found: Tensor, given: Sequence[str]) -> TrainingSet:
    first: dict[str, int] = {}
    named = _pairs((at, first.setdefault(name, at)) for at, name in enumerate(given) if name)
    count = len(training.targets)
    return training.grouped(_connected(found, count), _connected(torch.cat([found, named]), count))


def has_copy(queries: Tensor, features: Tensor, confirm: Confirm | None = None) -> Tensor:
    """For each of the unit queries [Q, D], whether the unit features [N, D] hold a copy: [Q]."""
    cosines, neighbours = nearest(queries, features, NEIGHBOURS)
    are_near = 1 - cosines < _copy_reach(1 - cosines[:, -1:])
    pairs = torch.stack([are_near.nonzero()[:, 0], neighbours[are_near]], 1)
    found = _confirmed(pairs, queries, features, confirm)[:, 0]
    return torch.isin(torch.arange(len(queries), device=found.device), found)


def copy_distances(queries: Tensor, features: Tensor) -> Tensor:
    """For unit queries [Q, D] that are among the features [N, D], how near a copy would be: [Q]."""
    return _copy_reach(1 - nearest(queries, features, NEIGHBOURS + 1)[0][:, -1])


def _confirmed(pairs: Tensor, first: Tensor, second: Tensor, confirm: Confirm | None) -> Tensor:
    """Of pairs [K, 2] of rows of the two. Identical features need no confirming."""
    distances = 1 - (first[pairs[:, 0]] * second[pairs[:, 1]]).sum(1)
    is_kept = torch.ones_like(distances, dtype=torch.bool)
    for at in distances.argsort(descending=True)[:MAX_PAIRS_CONFIRMED].tolist():
        is_kept[at] = not confirm or bool(distances[at] < IDENTICAL) or confirm(*pairs[at].tolist())
    return pairs[is_kept]


def _copy_reach(farthest: Tensor) -> Tensor:
    return (COPY_SHARE * farthest).clamp(IDENTICAL, COPY_DISTANCE)


def _alike_in_pixels(thumbnails: Mapping[int, Tensor], labels: Sequence[int]) -> Tensor:
    """Pairs [K, 2] of one class whose thumbnails are the same, however flipped or turned."""
    pairs = [_pairs(())]
    for members in grouped(thumbnails, labels.__getitem__).values():
        own, indices = torch.stack([thumbnails[at] for at in members]), torch.tensor(members)
        own = own - own.mean((1, 2), keepdim=True)
        turned = torch.cat(
            [side.rot90(turns, (1, 2)) for side in (own, own.mT) for turns in range(4)]
        )
        cosines, found = nearest(
            F.normalize(own.flatten(1)), F.normalize(turned.flatten(1)), NEIGHBOURS
        )
        alike = 1 - cosines < _copy_reach(1 - cosines[:, -1:]).clamp(max=THUMBNAIL_DISTANCE)
        pairs.append(indices[torch.stack([alike.nonzero()[:, 0], found[alike] % len(own)], 1)])
    return torch.cat(pairs)


def _usual_distances(features: Tensor, labels: Tensor) -> Tensor:
    """[C]: the median between two pictures of a class; zero if it has no two."""
    medians = []
    for members in labels.argsort(stable=True).split(labels.bincount().tolist()):
        some = features[members[:: len(members) // MAX_PICTURES_MEASURED + 1]]
        medians.append(float(torch.pdist(some).median()) ** 2 / 2 if len(some) > 1 else 0.0)
    return torch.tensor(medians)


def _around_centres(neighbours: Tensor, linked: Tensor) -> Tensor:
    """Pairs [K, 2] of a picture and its film's centre, from neighbours [N, k] and links [N, k].

    The best linked pictures become centres first. Following links further would join, step by
    step, all the pictures of one kind.
    """
    centres: dict[int, int] = {}
    counts = linked.sum(1)
    for centre in counts.argsort(descending=True, stable=True)[: int((counts > 1).sum())].tolist():
        if centre not in centres:
            for picture in neighbours[centre, linked[centre]].tolist():
                centres.setdefault(picture, centre)
    return _pairs(centres.items())


def _pairs(pairs: Iterable[tuple[int, int]]) -> Tensor:
    return torch.tensor(list(pairs), dtype=torch.long).view(-1, 2)


def _connected(pairs: Tensor, count: int) -> Tensor:
    """[count]: one number, from 0, for all the pictures that the pairs [K, 2] link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((torch.ones(len(pairs)).numpy(), tuple(pairs.T.numpy())), (count, count))
    return torch.from_numpy(connected_components(links, directed=False)[1]).long()
