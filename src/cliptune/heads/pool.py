"""What unlabelled pictures add to a classifier that has some labels.

Its answers for them are smoothed among neighbours, Gaussians are fitted to those, and so on for a
few rounds. A pool may be lopsided and hold strangers, and either is allowed for.
"""

import warnings

import torch
from torch import Tensor
from torch.nn import functional as F

from .head import Head
from .learners import gaussian
from .mixture import nearest
from .training_set import TrainingSet, principal_axes, sample_of

MAX_POOL, MIN_POOL = 10_000, 10
MIN_AXES, AXES_A_CLASS, MAX_AXES = 128, 3, 512
NEIGHBOURS, ROUNDS, STEPS = 7, 3, 20
# Of an answer and of a picked picture's label: the share that goes on at each step along the graph.
ANSWER_REACH, LABEL_REACH = 0.6, 0.9
PICKED_WEIGHT = 2.0
RIDGE = 0.4
MAX_SHARE = 0.9  # Of the logits, for a pool whose classes are equally common.
# A stranger is this much farther from every labelled picture than nine in ten of those are.
STRANGER_DISTANCE, MAX_COMPARED = 1.1, 1000


class Pool:
    """The labelled pictures, and then the unlabelled ones, on their principal axes."""

    def __init__(self, training: TrainingSet) -> None:
        self._training, unlabelled = training, sample_of(training.unlabelled, MAX_POOL)
        self._features = torch.cat([training.features, _familiar(unlabelled, training)])
        count = min(max(MIN_AXES, AXES_A_CLASS * training.classes), MAX_AXES)
        self._centre, self._axes = principal_axes(self._features, count)
        self._points = (self._features - self._centre) @ self._axes
        self._graph = _graph(F.normalize(self._points))

    @property
    def size(self) -> int:
        """The unlabelled pictures that are used."""
        return len(self._features) - len(self._training.features)

    def improve(self, teacher: Head, labelled: Tensor) -> Head:
        """`labelled` are the indices of the pictures whose labels may be used."""
        training, logits = self._training, teacher(self._features)
        labels, classes = training.labels[labelled], training.classes
        used = torch.cat([labelled, torch.arange(len(training.labels), len(logits))])

        # `suggest` picks the centres of clusters, so such a label tells of a whole cluster.
        picked = torch.zeros_like(logits)
        picked[labelled] = (training.targets & training.is_picked[:, None])[labelled].float()
        is_pictured = labels.bincount(minlength=classes) > 0
        votes = PICKED_WEIGHT * self._spread(picked, LABEL_REACH)
        votes *= is_pictured[logits.argmax(1), None]  # They would outvote a class that has none.

        answers, shares = logits.argmax(1), []
        for _ in range(ROUNDS):
            answers[labelled] = labels
            smoothed = self._spread(F.one_hot(answers, classes).float(), ANSWER_REACH) + votes
            answers = smoothed.argmax(1).index_put((labelled,), labels)
            shares.append(answers[used].bincount() / len(used))
            head = gaussian(TrainingSet.of(self._points[used], answers[used], classes), RIDGE)
            answers, votes = head(self._points).argmax(1), torch.zeros(())

        # In a lopsided pool, the common class's errors are most of what a rare class is given.
        evenness = 1 / float(classes * shares[0].square().sum())
        share = MAX_SHARE * evenness**2
        scale = _spread_of(logits) / _spread_of(head(self._points))
        weight = head.weight @ self._axes.T
        learned = Head.linear(weight, head.bias - weight @ self._centre)
        return teacher * (1 - share) + learned * (share * scale)

    def _spread(self, sources: Tensor, reach: float) -> Tensor:
        """Label spreading (Zhou et al.) of [n, C]. Each row that is reached sums to one."""
        spread = sources
        for _ in range(STEPS):
            spread = torch.addmm(sources, self._graph, spread, alpha=reach)
        return F.normalize(spread, 1)


def _familiar(unlabelled: Tensor, training: TrainingSet) -> Tensor:
    """Without the strangers."""
    some = training.rows(sample_of(torch.arange(len(training.labels)), MAX_COMPARED))
    apart = torch.cdist(some.features, some.features)
    apart[some.groups[:, None] == some.groups] = torch.inf
    usual = apart.amin(1).quantile(0.9, interpolation="higher")
    return unlabelled[torch.cdist(unlabelled, some.features).amin(1) <= STRANGER_DISTANCE * usual]


def _graph(points: Tensor) -> Tensor:
    """Sparse and symmetric [n, n], of the nearest neighbours among unit points, normalised."""
    cosines, columns = (one[:, 1:] for one in nearest(points, points, NEIGHBOURS + 1))
    rows = torch.arange(len(points))[:, None].expand_as(columns)
    pairs = torch.stack([rows.flatten(), columns.flatten()])
    pairs, weights = torch.cat([pairs, pairs.flip(0)], 1), cosines.flatten().relu().pow(3).repeat(2)
    degrees = pairs[0].bincount(weights, len(points)).clamp(min=1e-9)
    weights = weights / degrees[pairs].prod(0).sqrt()
    with warnings.catch_warnings(action="ignore"):  # That this layout is new.
        size = len(points), len(points)
        return torch.sparse_coo_tensor(pairs, weights, size).coalesce().to_sparse_csr()


def _spread_of(logits: Tensor) -> float:
    return float(logits.std(1).mean().clamp(min=1e-9))
