"""Chooses a classifier by cross-validation, and estimates its accuracy apart from the choosing.

A candidate is a weighted sum of parts. The weights are fitted to held-out logits, which calibrates
it too. The choice goes by log loss, since on a few pictures accuracy is mostly ties and luck.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import add
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from . import learners
from .folds import Split, cross_validation, rehearsals
from .head import Head
from .learners import Learner
from .pool import MIN_POOL, Pool
from .rule import GAUSSIAN, MIN_ZERO_SHOT_WEIGHT, weights_by_rule
from .stacking import OutOfFoldLogits, stack
from .training_set import TrainingSet

# A method that is no head, such as CoOp: the logits [n, C] of a split's held-out pictures.
# It gives None if it cannot be trained.
OutsideLearner = Callable[[Split], Tensor | None]
Weights = dict[str, float]  # By part.

PROBE, KERNEL, POOL = "probe", "ProKeR", "pool"
TIE = 0.001  # Of log loss. A part that gains less is left out.
COSTLY_GAIN = 0.02  # The share of the log loss that a second encoder has to save.
MAX_KEYS = 4000  # The kernel's work grows with the cube of the pictures.
# The rehearsals know only the classes with pictures as strangers to each other. So where those are
# few beside the ones that have none, the Gaussians' weight is bounded in proportion.
WEIGHT_PER_STRANGER = 16.0
POOL_VETO, MIN_WITNESSES = 1.5, 10  # In standard errors of the log loss, of at least so many.


class FeatureSet(NamedTuple):
    """The embedding and the features after it, `length` in all."""

    name: str
    length: int
    is_costly: bool = False  # Whether it takes another pass over each picture.


@dataclass(frozen=True)
class Candidate:
    name: str
    head: Head | None  # None for an outside learner, which is only given a temperature.
    weights: Weights
    logits: Tensor  # [n, C], of the held-out pictures
    log_loss: float | None  # As it decides: every class alike, and with the rehearsals.


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    chosen: Candidate
    folds: list[Split]  # Empty if the classes are too small. The weights then follow a rule.
    held_out: Tensor  # [n] indices of the pictures, fold by fold
    logits: Tensor  # [n, C], each row from a choice and weights that its label had no part in
    pictured: Sequence[bool] = ()  # Which classes had pictures.


def choose(
    training: TrainingSet,
    zero_shot: Mapping[str, Head],
    seed: int,
    outside: Mapping[str, OutsideLearner] | None = None,
    feature_sets: Sequence[FeatureSet] = (),
) -> Choice:
    if folds := cross_validation(training, seed, is_cheap=not outside):
        return _Trial(training, zero_shot, outside or {}, feature_sets, folds, seed).choose()
    return _by_rule(training, zero_shot, feature_sets)


def choose_as_before(
    training: TrainingSet,
    zero_shot: Mapping[str, Head],
    feature_sets: Sequence[FeatureSet],
    earlier: Choice | None,
) -> Choice:
    """The earlier choice's parts are learned again, and get the weights that they had.

    Those say nothing of a class that has gained its first picture since, or lost its last.
    """
    if not earlier or not earlier.folds or earlier.pictured != training.sizes.bool().tolist():
        return _by_rule(training, zero_shot, feature_sets)
    chosen = earlier.chosen
    teacher = chosen.name.removesuffix(f" + {POOL}")
    weights = next(one.weights for one in earlier.candidates if one.name == teacher)
    head = mixture(partial(_learned, training, zero_shot, feature_sets), weights)
    reads_all = any(one.is_costly and one.name in weights for one in feature_sets)
    read = training.leading(_widest(feature_sets, reads_all))
    if POOL in chosen.weights and (pool := _pool_of(read)):
        head = pool.improve(head, torch.arange(len(training.labels))) * chosen.weights[POOL]
    return _untried(training, chosen.name, head, weights)


def _by_rule(
    training: TrainingSet, zero_shot: Mapping[str, Head], feature_sets: Sequence[FeatureSet]
) -> Choice:
    name, weights = f"Zero-shot + {GAUSSIAN}", weights_by_rule(training, zero_shot)
    free = training.leading(_widest(feature_sets, with_costly=False))
    gaussians = (learners.gaussian(training.leading()) + learners.gaussian(free)) * 0.5
    head = mixture({**zero_shot, GAUSSIAN: gaussians}.__getitem__, weights)
    if pool := _pool_of(free):
        name, head = f"{name} + {POOL}", pool.improve(head, torch.arange(len(training.labels)))
    return _untried(training, name, head, weights)


def _untried(training: TrainingSet, name: str, head: Head, weights: Weights) -> Choice:
    nothing = torch.empty(0, training.classes)
    chosen = Candidate(name, head, weights, nothing, None)
    return Choice([chosen], chosen, [], training.labels[:0], nothing)


def winner(losses: Mapping[str, float]) -> str:
    return min(losses, key=losses.__getitem__)


def mixture(part: Callable[[str], Head], weights: Weights) -> Head:
    return reduce(add, (part(name) * weight for name, weight in weights.items()))


def handicapped(loss: float, parts: Sequence[str], feature_sets: Sequence[FeatureSet]) -> float:
    """A log loss, with what its parts have to earn."""
    is_costly = any(one.is_costly and one.name in parts for one in feature_sets)
    return loss * (1 + COSTLY_GAIN * is_costly) + TIE * len(parts)


def _widest(feature_sets: Sequence[FeatureSet], with_costly: bool) -> int:
    return max([1, *(one.length for one in feature_sets if with_costly or not one.is_costly)])


def _pool_of(training: TrainingSet) -> Pool | None:
    if len(training.unlabelled) < MIN_POOL:
        return None
    return pool if (pool := Pool(training)).size >= MIN_POOL else None


class _Verdict(NamedTuple):
    """By some pictures' labels: the best candidate, and each one's log loss and weights."""

    best: str
    losses: dict[str, float]
    weights: dict[str, Weights]


class _Trial:
    """Its rows are the held-out pictures of the folds, and then those of the rehearsals."""

    def __init__(
        self,
        training: TrainingSet,
        zero_shot: Mapping[str, Head],
        outside: Mapping[str, OutsideLearner],
        feature_sets: Sequence[FeatureSet],
        folds: list[Split],
        seed: int,
    ) -> None:
        self._training, self._zero_shot, self._outside = training, zero_shot, outside
        self._feature_sets, self._folds, sizes = feature_sets, folds, training.sizes
        # Each kind of split stands for the classes of its size, and every class counts alike.
        kinds = [(folds, int((sizes > 1).sum()))]
        for size in (0, 1):
            if count := int((sizes == size).sum()):
                kinds.append((rehearsals(training, size, seed), count))
        self._splits = [split for splits, _ in kinds for split in splits]
        self._pictures = torch.cat([split.held_out for split in self._splits])
        self._row_weights = torch.cat([count * self._balanced(splits) for splits, count in kinds])
        self._everything = torch.arange(len(training.labels))
        self._logits: dict[str, Any] = {}  # By part: [rows, C], or None from a learner that failed.
        self._heads = cache(partial(self._learned, self._everything))
        self._recipes = self._list_recipes()

    def choose(self) -> Choice:
        held_out = torch.cat([fold.held_out for fold in self._folds])
        of_folds = torch.arange(len(held_out))
        # The first is by all the labels, and each of the others by those outside a fold.
        pictures = [self._everything, *(fold.train for fold in self._folds)]
        verdicts, pooled = [self._weigh(own) for own in pictures], self._heads
        if improved := self._try_pool(verdicts):
            name, head = improved
            verdicts = list(map(partial(self._with_pool, name), verdicts, pictures))
            pooled = cache(lambda part: head if part == POOL else self._heads(part))
        overall, candidates = verdicts[0], {}
        for name, weights in overall.weights.items():
            mixed = None if name in self._outside else mixture(pooled, weights)
            logits = self._mixed(weights, of_folds)
            candidates[name] = Candidate(name, mixed, weights, logits, overall.losses[name])
        unbiased = [
            self._mixed(own.weights[own.best], of_folds[torch.isin(held_out, fold.held_out)])
            for fold, own in zip(self._folds, verdicts[1:], strict=True)
        ]
        chosen = candidates[overall.best]
        logits, pictured = torch.cat(unbiased), self._training.sizes.bool().tolist()
        return Choice([*candidates.values()], chosen, self._folds, held_out, logits, pictured)

    def _list_recipes(self) -> dict[str, list[str]]:
        """Only the Gaussians know what to make of a class with one picture or none."""
        zero_shot = list(self._zero_shot)
        recipes = {name: [name] for name in zero_shot}
        if self._training.sizes.min() > 1:
            if len(self._training.labels) <= MAX_KEYS:
                recipes[f"Zero-shot + {KERNEL}"] = [*zero_shot, KERNEL]
            recipes[f"Zero-shot + {PROBE}"] = [*zero_shot, PROBE]
        recipes[f"Zero-shot + {GAUSSIAN}"] = [*zero_shot, GAUSSIAN]
        for further in self._feature_sets:
            recipes[f"Zero-shot + {GAUSSIAN}, {further.name}"] = [
                *zero_shot,
                GAUSSIAN,
                further.name,
            ]
        recipes |= {name: [name] for name in self._outside}
        for part in dict.fromkeys(part for parts in recipes.values() for part in parts):
            self._logits[part] = self._held_out_logits(part)
        return {name: own for name, own in recipes.items() if self._logits[own[-1]] is not None}

    def _weigh(self, pictures: Tensor) -> _Verdict:
        """By these pictures' labels alone."""
        losses, weights = {}, {}
        for name, parts in self._recipes.items():
            losses[name], weights[name] = self._stacked(parts, pictures)
        merits = {name: self._merit(name, loss) for name, loss in losses.items()}
        return _Verdict(winner(merits), losses, weights)

    def _stacked(self, parts: Sequence[str], pictures: Tensor) -> tuple[float, Weights]:
        training, rows = self._training, torch.isin(self._pictures, pictures)
        own = self._pictures[rows]
        logits = torch.stack([self._logits[part][rows] for part in parts])
        seen = OutOfFoldLogits(
            logits, training.labels[own], self._row_weights[rows], training.groups[own]
        )
        found = stack(seen, self._limits(parts), self._floors(parts))
        return seen.log_loss(found), dict(zip(parts, found.tolist(), strict=True))

    def _limits(self, parts: Sequence[str]) -> Tensor:
        sizes, further = self._training.sizes, [one.name for one in self._feature_sets]
        bounded = torch.tensor([part in (GAUSSIAN, *further) for part in parts])
        absent = (sizes == 0).sum()
        most = WEIGHT_PER_STRANGER * (len(sizes) - absent - 1) / absent.sqrt()
        return torch.where(bounded, most / bounded.sum().clamp(min=1), math.inf)

    def _floors(self, parts: Sequence[str]) -> Tensor:
        """Only its name can find a class with no picture, however badly the others' names do."""
        least = MIN_ZERO_SHOT_WEIGHT if self._training.sizes.min() == 0 else 0.0
        return torch.tensor([least * (part in self._zero_shot) for part in parts])

    def _try_pool(self, verdicts: Sequence[_Verdict]) -> tuple[str, Head] | None:
        """The best head, improved by the unlabelled pictures. Each fold has its own best."""
        training, teacher = self._training, self._best_without(self._outside, verdicts[0])
        weights = verdicts[0].weights[teacher]
        costly = [one.name for one in self._feature_sets if one.is_costly]
        unread = [name for name in costly if name not in weights]
        if not (pool := _pool_of(training.leading(_widest(self._feature_sets, not unread)))):
            return None
        logits, of_splits = [], dict(zip(self._folds, verdicts[1:], strict=True))
        for split in self._splits:
            verdict = of_splits.get(split, verdicts[0])
            own = verdict.weights[self._best_without([*self._outside, *unread], verdict)]
            head = pool.improve(mixture(partial(self._learned, split.train), own), split.train)
            logits.append(head(training.features[split.held_out]))
        self._logits[POOL] = torch.cat(logits)
        return f"{teacher} + {POOL}", pool.improve(mixture(self._heads, weights), self._everything)

    def _best_without(self, parts: Iterable[str], verdict: _Verdict) -> str:
        allowed = (name for name, own in self._recipes.items() if set(parts).isdisjoint(own))
        return winner({name: self._merit(name, verdict.losses[name]) for name in allowed})

    def _merit(self, name: str, loss: float) -> float:
        return handicapped(loss, self._recipes[name], self._feature_sets)

    def _with_pool(self, name: str, verdict: _Verdict, pictures: Tensor) -> _Verdict:
        """A pool helps far more often than a few held-out pictures can show, so it is taken unless
        they speak against it. Picked ones cannot: each is the only label of its cluster.
        """
        loss, weights = self._stacked([POOL], pictures)
        rows = torch.isin(self._pictures, pictures) & ~self._training.is_picked[self._pictures]
        labels, shares = self._training.labels[self._pictures[rows]], self._row_weights[rows]
        with_pool, without = (
            F.cross_entropy(self._mixed(own, rows), labels, reduction="none")
            for own in (weights, verdict.weights[verdict.best])
        )
        excess = shares * (with_pool - without)
        is_refuted = (
            excess.sum() > POOL_VETO * (excess - shares * excess.sum() / shares.sum()).norm()
        )
        is_refuted &= len(labels) >= MIN_WITNESSES
        if verdict.best in self._outside:
            is_refuted |= loss > verdict.losses[verdict.best]
        best = verdict.best if is_refuted else name
        return _Verdict(best, verdict.losses | {name: loss}, verdict.weights | {name: weights})

    def _balanced(self, splits: Sequence[Split]) -> Tensor:
        """Weights of their held-out pictures that sum to one, alike for each class and group."""
        held_out = self._training.leading().rows(torch.cat([split.held_out for split in splits]))
        weights = held_out.shares / held_out.sizes[held_out.labels]
        return weights / weights.sum()

    def _mixed(self, weights: Weights, rows: Tensor) -> Tensor:
        return reduce(add, (weight * self._logits[part][rows] for part, weight in weights.items()))

    def _held_out_logits(self, part: str) -> Tensor | None:
        features, logits = self._training.features, []
        for split in self._splits:
            if part not in self._outside:
                logits.append(self._learned(split.train, part)(features[split.held_out]))
            elif (own := self._outside[part](split)) is not None:
                logits.append(own)
            else:
                return None
        return torch.cat(logits)

    def _learned(self, pictures: Tensor, part: str) -> Head:
        return _learned(self._training, self._zero_shot, self._feature_sets, part, pictures)


def _learned(
    training: TrainingSet,
    zero_shot: Mapping[str, Head],
    feature_sets: Sequence[FeatureSet],
    part: str,
    pictures: Tensor | None = None,
) -> Head:
    if part in zero_shot:
        return zero_shot[part]
    text = F.normalize(next(iter(zero_shot.values())).weight)
    named: dict[str, Learner] = {
        PROBE: learners.probe,
        KERNEL: partial(learners.kernel_ridge, text=text),
    }
    read = training.leading({one.name: one.length for one in feature_sets}.get(part, 1))
    return named.get(part, learners.gaussian)(read if pictures is None else read.rows(pictures))
