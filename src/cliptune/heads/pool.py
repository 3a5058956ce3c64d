"""What unlabelled pictures add to a classifier that has some labels.

Its answers for them are smoothed among neighbours, Gaussians are fitted to those, and so on for a
few rounds. A pool may be lopsided and hold outliers, and either is allowed for.
"""

import warnings

import torch
from torch import Tensor
from torch.nn import functional as F

from .head import Head
from .learners import gaussian, ridge_regression
from .mixture import edges
from .training_set import TrainingSet, principal_axes, sample_of

MAX_POOL, MIN_POOL = 10_000, 10
MIN_AXES, AXES_A_CLASS, MAX_AXES = 128, 3, 512
NEIGHBOURS, ROUNDS, STEPS = 7, 3, 20
# Of an answer and of a picked picture's label: the share that goes on at each step along the graph.
ANSWER_REACH, LABEL_REACH = 0.6, 0.9
PICKED_WEIGHT = 2.0
RIDGE = 0.4
MAX_SHARE = 0.9  # Of the logits, for a pool whose classes are equally common.
# An outlier is this much farther from every labelled picture than nine in ten of those are.
OUTLIER_DISTANCE, MAX_COMPARED = 1.1, 1000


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
        return teacher * (1 - share) + self._on_features(head) * (share * scale)

    def improve_each_class(self, teacher: Head, labelled: Tensor) -> Head:
        """For several labels a picture. Each class is smoothed apart, and a regression follows."""
        training, logits = self._training, teacher(self._features)
        used = torch.cat([labelled, torch.arange(len(training.targets), len(logits))])
        chances = logits.sigmoid().index_put((labelled,), training.targets[labelled].float())
        has, lacks = self._spread(torch.cat([chances, 1 - chances], 1), ANSWER_REACH).chunk(2, 1)
        answers = (has > lacks).index_put((labelled,), training.targets[labelled])
        points = self._points[used]
        head = ridge_regression(TrainingSet.of_targets(points, answers[used], points[:0]))
        head = head.shifted(torch.tensor(-0.5))
        scale = float(logits.std(0).mean() / head(self._points).std(0).mean().clamp(min=1e-9))
        return (teacher + self._on_features(head) * scale) * 0.5

    def _on_features(self, head: Head) -> Head:
        """Of one that reads the points."""
        weight = head.weight @ self._axes.T
        return Head.linear(weight, head.bias - weight @ self._centre)

    def _spread(self, sources: Tensor, reach: float) -> Tensor:
        """Label spreading (Zhou et al.) of [n, C]. Each row that is reached sums to one."""
        spread = sources
        for _ in range(STEPS):
            spread = torch.addmm(sources, self._graph, spread, alpha=reach)
        return F.normalize(spread, 1)


def pool_of(training: TrainingSet) -> Pool | None:
    """None if too few of its unlabelled pictures are like the labelled ones."""
    if len(training.unlabelled) < MIN_POOL:
        return None
    return pool if (pool := Pool(training)).size >= MIN_POOL else None


def _familiar(unlabelled: Tensor, training: TrainingSet) -> Tensor:
    """Without the outliers."""
    some = training.rows(sample_of(torch.arange(len(training.labels)), MAX_COMPARED))
    apart = torch.cdist(some.features, some.features)
    apart[some.groups[:, None] == some.groups] = torch.inf
    usual = apart.amin(1).quantile(0.9, interpolation="higher")
    return unlabelled[torch.cdist(unlabelled, some.features).amin(1) <= OUTLIER_DISTANCE * usual]


def _graph(points: Tensor) -> Tensor:
    """Sparse and symmetric [n, n], of the nearest neighbours among unit points, normalised."""
    pairs, cosines = edges(points, points, NEIGHBOURS)
    pairs, weights = torch.cat([pairs, pairs.flip(0)], 1), cosines.relu().pow(3).repeat(2)
    degrees = pairs[0].bincount(weights, len(points)).clamp(min=1e-9)
    weights = weights / degrees[pairs].prod(0).sqrt()
    with warnings.catch_warnings(action="ignore"):  # That this layout is new.
        size = len(points), len(points)
        return torch.sparse_coo_tensor(pairs, weights, size).coalesce().to_sparse_csr()


def _spread_of(logits: Tensor) -> float:
    return float(logits.std(1).mean().clamp(min=1e-9))
