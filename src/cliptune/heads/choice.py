"""Chooses a classifier by cross-validation, and estimates its accuracy apart from the choosing.

A candidate is a weighted sum of parts. The weights are fitted to held-out logits, which calibrates
it too. The choice goes by log loss, since on a few pictures accuracy is mostly ties and luck.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .candidates import POOL, Candidate, Choice, FeatureSet, Mixing, Part, Recipe
from .folds import Split
from .head import Head
from .pool import Pool, pool_of
from .task import Task
from .training_set import TrainingSet

# A method that is no head, such as CoOp: the logits [n, C] of a split's held-out pictures.
# It gives None if it cannot be trained.
OutsideLearner = Callable[[Split], Tensor | None]

TIE = 0.001  # Of log loss. A part that gains less is left out.
COSTLY_GAIN = 0.02  # The share of the log loss that a second encoder has to save.
MIN_AGAINST_POOL = 10  # Pictures. Fewer cannot refute it.
MIN_CLUSTER = 3  # Pictures for each label. With fewer, a picked one is no cluster's only label.


@dataclass(frozen=True)
class Problem:
    """The pictures, and all that may be tried on them."""

    task: Task
    training: TrainingSet
    zero_shot: Mapping[str, Head]
    feature_sets: Sequence[FeatureSet] = ()
    outside: Mapping[str, OutsideLearner] = field(default_factory=dict)
    is_linear: bool = False  # Whether to leave out the heads that keep pictures.

    @cached_property
    def recipes(self) -> dict[str, Recipe]:
        recipes = self.task.recipes(self.training, self.zero_shot, self.feature_sets)
        return {
            name: recipe
            for name, recipe in recipes.items()
            if not (self.is_linear and any(part.keeps_pictures for part in recipe.values()))
        } | {name: {name: Part(None)} for name in self.outside}

    @cached_property
    def parts(self) -> dict[str, Part]:
        return {name: part for recipe in self.recipes.values() for name, part in recipe.items()}

    def head(self, mixing: Mixing, pictures: Tensor | None = None) -> Head:
        return mixing.head(lambda name: self.parts[name].head(self.training, pictures))

    def pool_for(self, teacher: Mixing) -> Pool | None:
        """On all the features that cost nothing, or that the teacher reads anyway."""
        read = (
            one for name, one in self.parts.items() if name in teacher.weights or not one.is_costly
        )
        return pool_of(self.training.narrowed(max(part.length for part in read)))


def choose(problem: Problem, seed: int) -> Choice:
    if folds := problem.task.folds(problem.training, seed, is_cheap=not problem.outside):
        return _CrossValidation(problem, folds, seed).choose()
    return choose_as_before(problem, None)


def choose_as_before(problem: Problem, earlier: Choice | None) -> Choice:
    """The earlier choice's parts are learned again, and get the weights that they had.

    Those say nothing of a class that has gained its first picture since, or lost its last.
    """
    task, training = problem.task, problem.training
    if earlier and earlier.folds and earlier.pictured == training.targets.any(0).tolist():
        chosen = earlier.chosen
        if (mixing := chosen.teacher or chosen.mixing).weights.keys() <= problem.parts.keys():
            head = problem.head(mixing)
            if chosen.teacher and (pool := problem.pool_for(mixing)):
                pooled = task.with_pool(pool, head, torch.arange(len(training.targets)))
                head = chosen.mixing.head(lambda _: pooled)
            return _untried(replace(chosen, head=head), training)
    return _untried(task.without_folds(training, problem.zero_shot, problem.feature_sets), training)


def _untried(chosen: Candidate, training: TrainingSet) -> Choice:
    return Choice([chosen], chosen, [], torch.arange(0), torch.empty(0, training.classes))


def winner(losses: Mapping[str, float]) -> str:
    return min(losses, key=losses.__getitem__)


def handicapped(loss: float, recipe: Recipe) -> float:
    """A log loss, with what its parts have to earn."""
    is_costly = any(part.is_costly for part in recipe.values())
    return loss * (1 + COSTLY_GAIN * is_costly) + TIE * len(recipe)


class _Ranking(NamedTuple):
    """By some pictures' labels: each candidate's mixing, and the best one's name."""

    mixings: dict[str, Mixing]
    best: str


class _CrossValidation:
    """Its rows are the held-out pictures of the folds, and then those of any further splits."""

    def __init__(self, problem: Problem, folds: list[Split], seed: int) -> None:
        self._problem, self._folds = problem, folds
        self._task, self._training = problem.task, problem.training
        self._splits, self._row_weights = self._task.splits(self._training, folds, seed)
        self._pictures = torch.cat([split.held_out for split in self._splits])
        self._everything = torch.arange(len(self._training.targets))
        # [rows, C], or None from a learner that failed.
        self._logits: dict[str, Any] = {name: self._held_out_logits(name) for name in problem.parts}
        self._recipes = {
            name: recipe
            for name, recipe in problem.recipes.items()
            if all(self._logits[part] is not None for part in recipe)
        }

    def choose(self) -> Choice:
        problem, held_out = self._problem, torch.cat([fold.held_out for fold in self._folds])
        of_folds, heads = torch.arange(len(held_out)), cache(self._head_of_all)
        # The first is by all the labels, and each of the others by those outside a fold.
        pictures = [self._everything, *(fold.train for fold in self._folds)]
        rankings = [self._rank(own) for own in pictures]
        candidates = {
            name: Candidate(
                name,
                None if name in problem.outside else one.head(heads),
                one,
                self._mixed(one, of_folds),
            )
            for name, one in rankings[0].mixings.items()
        }
        teacher = candidates[self._best(rankings[0].mixings, without=problem.outside)]
        if teacher.head and (pool := problem.pool_for(teacher.mixing)):
            name = f"{teacher.name} + {POOL}"
            self._logits[POOL] = self._logits_with(pool, teacher.mixing, rankings)
            rankings = [self._with_pool(name, *own) for own in zip(rankings, pictures, strict=True)]
            mixing = rankings[0].mixings[name]
            pooled = self._task.with_pool(pool, teacher.head, self._everything)
            logits, head = self._mixed(mixing, of_folds), mixing.head(lambda _: pooled)
            candidates[name] = Candidate(name, head, mixing, logits, teacher.mixing)
        unbiased = [
            self._mixed(mixings[best], of_folds[torch.isin(held_out, fold.held_out)])
            for fold, (mixings, best) in zip(self._folds, rankings[1:], strict=True)
        ]
        chosen, logits = candidates[rankings[0].best], torch.cat(unbiased)
        pictured = self._training.targets.any(0).tolist()
        return Choice([*candidates.values()], chosen, self._folds, held_out, logits, pictured)

    def _rank(self, pictures: Tensor) -> _Ranking:
        """By these pictures' labels alone."""
        mixings = {name: self._stacked(own, pictures) for name, own in self._recipes.items()}
        return _Ranking(mixings, self._best(mixings))

    def _best(self, mixings: Mapping[str, Mixing], without: Iterable[str] = ()) -> str:
        allowed = {
            name: own for name, own in self._recipes.items() if own.keys().isdisjoint(without)
        }
        return winner(
            {name: handicapped(mixings[name].log_loss, allowed[name]) for name in allowed}
        )

    def _stacked(self, recipe: Recipe, pictures: Tensor) -> Mixing:
        rows = torch.isin(self._pictures, pictures)
        logits = torch.stack([self._logits[part][rows] for part in recipe])
        own, weights = self._pictures[rows], self._row_weights[rows]
        return self._task.stack(self._training, recipe, logits, own, weights)

    def _logits_with(self, pool: Pool, teacher: Mixing, rankings: Sequence[_Ranking]) -> Tensor:
        """Held out, of the best head once the pool has improved it. Each fold has its own best."""
        problem, of_folds = self._problem, dict(zip(self._folds, rankings[1:], strict=True))
        costly = {name for name, part in problem.parts.items() if part.is_costly}
        barred, logits = [*problem.outside, *(costly - teacher.weights.keys())], []
        for split in self._splits:
            mixings = of_folds.get(split, rankings[0]).mixings
            head = problem.head(mixings[self._best(mixings, barred)], split.train)
            head = self._task.with_pool(pool, head, split.train)
            logits.append(head(self._training.features[split.held_out]))
        return torch.cat(logits)

    def _with_pool(self, name: str, ranking: _Ranking, pictures: Tensor) -> _Ranking:
        """It is taken unless the held-out pictures speak against it. Picked ones cannot while
        each is the only label of its cluster.
        """
        pooled, without = self._stacked({POOL: Part(None)}, pictures), ranking.mixings[ranking.best]
        rows, labelled = torch.isin(self._pictures, pictures), len(self._everything)
        if labelled + len(self._training.unlabelled) >= MIN_CLUSTER * labelled:
            rows &= ~self._training.is_picked[self._pictures]
        targets, shares = self._training.targets[self._pictures[rows]], self._row_weights[rows]
        after, before = (
            self._task.losses(self._mixed(own, rows), targets) for own in (pooled, without)
        )
        excess = shares * (after - before)
        error = (excess - shares * excess.sum() / shares.sum()).norm()
        is_refuted = excess.sum() > self._task.pool_veto * error and len(excess) >= MIN_AGAINST_POOL
        if is_refuted and self._training.is_mostly_picked:
            # A small sample is mostly easy pictures, on which the loss shows only which is surer.
            right_after, right_before = (
                (self._task.answers(self._mixed(own, rows)) == targets).all(1).sum()
                for own in (pooled, without)
            )
            is_refuted = bool(right_after < right_before)
        if ranking.best in self._problem.outside:
            is_refuted = is_refuted or pooled.log_loss > without.log_loss
        return _Ranking(ranking.mixings | {name: pooled}, ranking.best if is_refuted else name)

    def _mixed(self, mixing: Mixing, rows: Tensor) -> Tensor:
        return mixing.logits(lambda part: self._logits[part][rows])

    def _head_of_all(self, name: str) -> Head:
        return self._problem.parts[name].head(self._training)

    def _held_out_logits(self, name: str) -> Tensor | None:
        training, part, logits = self._training, self._problem.parts[name], []
        for split in self._splits:
            if part.learn:
                logits.append(part.head(training, split.train)(training.features[split.held_out]))
            elif (own := self._problem.outside[name](split)) is not None:
                logits.append(own)
            else:
                return None
        return torch.cat(logits)
