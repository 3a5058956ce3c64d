"""Chooses a classifier by cross-validation, and estimates its accuracy apart from the choosing.

A candidate is a weighted sum of parts. The weights are fitted to held-out logits, which calibrates
it too. The choice goes by log loss, since on a few pictures accuracy is mostly ties and luck.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import add

import torch
from torch import Tensor
from torch.nn import functional as F

from . import learners
from .head import Head
from .learners import Learner, TrainingSet
from .stacking import OutOfFoldLogits, stack

# From the indices of the pictures to learn from, and of others, to the others' logits [n, C].
OutsideLearner = Callable[[Tensor, Tensor], Tensor]

NO_PICTURE = "no picture"
LEARNERS: dict[str, Learner] = {
    "Gaussian": learners.gaussian,
    "probe": learners.probe,
    "votes": learners.votes,
    NO_PICTURE: learners.no_picture,
}
MAX_FOLDS = 5
NEVER = -1  # The fold of a picture that is never held out.
TIE = 0.001  # Of log loss. A part that gains less is left out.
MAX_KEYS = 20_000  # Tip-Adapter's work grows with the square of the pictures.
# With one picture a class, the Gaussians' weight is this times the odds of a zero-shot error,
# over the features' width.
ONE_SHOT_WEIGHT = 8.0


@dataclass(frozen=True)
class Candidate:
    name: str
    head: Head | None  # None for an outside learner, which is only given a temperature.
    weights: dict[str, float]
    correct: int | None = None  # Of the held-out pictures; None if it could not be tried.
    log_loss: float | None = None


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    chosen: Candidate
    held_out: Tensor  # [n] indices of the pictures
    logits: Tensor  # [n, C], each row from a choice and weights that its label had no part in
    cross_validated: bool  # If not, the logits are zero-shot's.


def choose(
    training: TrainingSet,
    zero_shot: Mapping[str, Head],
    seed: int,
    outside: Mapping[str, OutsideLearner] | None = None,
) -> Choice:
    labels = training.labels
    folds, classes = stratified_folds(labels, seed), training.classes
    pictured = len(labels.unique())
    if pictured < 2 or 2 * int((folds != NEVER).sum()) <= int((folds == NEVER).sum()):
        return _from_single_pictures(training, zero_shot)
    recipes = {name: [name] for name in zero_shot}
    level = [NO_PICTURE] * (pictured < classes)
    if len(labels) <= MAX_KEYS:
        recipes["Tip-Adapter"] = [*zero_shot, "votes", *level]
    if pictured == classes:
        recipes["Probe"] = ["probe"]
    for part in ("probe", "Gaussian"):
        recipes[f"Zero-shot + {part}"] = [*zero_shot, part, *level]
    recipes |= {name: [name] for name in outside or ()}
    return _Trial(training, zero_shot, folds, outside or {}).choose(recipes)


def stratified_folds(labels: Tensor, seed: int) -> Tensor:
    """Each picture's fold [N], with every class spread evenly. A class's only one has `NEVER`."""
    from sklearn.model_selection import StratifiedKFold

    counts, folds = labels.bincount()[labels], torch.full_like(labels, NEVER)
    if len(rows := (counts > 1).nonzero()[:, 0]):
        count = min(MAX_FOLDS, int(counts[rows].median()))
        splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # Of classes smaller than the count.
            for fold, (_, inside) in enumerate(splitter.split(rows, labels[rows])):
                folds[rows[inside]] = fold
    return folds


def winner(losses: Mapping[str, float]) -> str:
    return min(losses, key=losses.__getitem__)


def each_fold(folds: Tensor) -> list[Tensor]:
    """For each, which pictures it holds out: bool [N]."""
    return [folds == fold for fold in range(int(folds.max()) + 1)]


def _from_single_pictures(training: TrainingSet, zero_shot: Mapping[str, Head]) -> Choice:
    """Holding out a class's only picture tells nothing, so only zero-shot can be tried."""
    features, labels = training.features, training.labels
    folds = torch.arange(len(labels)) % MAX_FOLDS
    trial = _Trial(training, zero_shot, folds, {})
    tried = trial.choose({name: [name] for name in zero_shot})
    best, chosen, candidates = tried.chosen, tried.chosen, tried.candidates
    if trial.has_pictures.all():
        right = best.correct or 0
        weight = ONE_SHOT_WEIGHT * (len(labels) - right) / (right + 0.5) / features.shape[1]
        calibrating = best.weights[best.name]
        weights = {best.name: calibrating, "Gaussian": calibrating * weight}
        chosen = Candidate("Zero-shot + Gaussian", trial.head(weights), weights)
        candidates = [*candidates, chosen]
    return Choice(candidates, chosen, tried.held_out, tried.logits, cross_validated=False)


class _Trial:
    def __init__(
        self,
        training: TrainingSet,
        zero_shot: Mapping[str, Head],
        folds: Tensor,
        outside: Mapping[str, OutsideLearner],
    ) -> None:
        self._training, features, labels = training, training.features, training.labels
        self._features, self._labels, self._folds, self._outside = features, labels, folds, outside
        self._classes = training.classes
        self.has_pictures = labels.bincount(minlength=self._classes) > 0
        self._zero_shot, self._held_out = zero_shot, (folds != NEVER).nonzero()[:, 0]
        self._logits, self._part = cache(self._held_out_logits), cache(self._learned_from_all)

    def choose(self, recipes: Mapping[str, Sequence[str]]) -> Choice:
        labels, folds = self._labels[self._held_out], self._folds[self._held_out]
        everything = torch.ones_like(labels, dtype=torch.bool)
        best, weights = self._best(recipes, everything)
        candidates = {}
        for name, of_parts in weights.items():
            logits = self._mixed(of_parts, everything)
            head = None if name in self._outside else self.head(of_parts)
            correct = int((logits.argmax(1) == labels).sum())
            loss = float(F.cross_entropy(logits, labels))
            candidates[name] = Candidate(name, head, of_parts, correct, loss)

        unbiased = torch.zeros(len(labels), self._classes)
        for inside in each_fold(folds):
            name, weights = self._best(recipes, ~inside if (~inside).any() else inside)
            unbiased[inside] = self._mixed(weights[name], inside)
        return Choice([*candidates.values()], candidates[best], self._held_out, unbiased, True)

    def head(self, weights: Mapping[str, float]) -> Head:
        return reduce(add, (self._part(name) * weight for name, weight in weights.items()))

    def _best(
        self, recipes: Mapping[str, Sequence[str]], rows: Tensor
    ) -> tuple[str, dict[str, dict[str, float]]]:
        """The name of the best on these rows, and everyone's weights."""
        weights, losses = {}, {}
        for name, parts in recipes.items():
            held_out = self._out_of_fold(parts, rows)
            found = stack(held_out, last_is_signed=parts[-1] == NO_PICTURE)
            weights[name] = dict(zip(parts, found.tolist(), strict=True))
            losses[name] = float(held_out.log_loss(found)) + TIE * len(parts)
        return winner(losses), weights

    def _out_of_fold(self, parts: Sequence[str], rows: Tensor) -> OutOfFoldLogits:
        logits = torch.stack([self._logits(part)[rows] for part in parts])
        labels = self._labels[self._held_out][rows]
        counted = torch.ones(len(labels))
        if self.has_pictures.all():
            return OutOfFoldLogits(logits, labels, counted)
        # No held-out picture is of a class that has none. So each counts once more, as if its
        # class had none, or the weights would learn never to answer with such a class.
        pretended = torch.stack([self._logits(part, True)[rows] for part in parts])
        odds = (~self.has_pictures).sum() / self.has_pictures.sum()
        both = torch.cat([logits, pretended], 1)
        return OutOfFoldLogits(both, labels.repeat(2), torch.cat([counted, odds * counted]))

    def _mixed(self, weights: Mapping[str, float], rows: Tensor) -> Tensor:
        return reduce(add, (weight * self._logits(part)[rows] for part, weight in weights.items()))

    def _held_out_logits(self, part: str, whole_classes: bool = False) -> Tensor:
        features, labels = self._features, self._labels
        if part in self._zero_shot:
            return self._zero_shot[part](features[self._held_out])
        folds = labels.unique(return_inverse=True)[1] % MAX_FOLDS if whole_classes else self._folds
        logits = torch.zeros(len(labels), self._classes)
        for inside in each_fold(folds):
            if learn := self._outside.get(part):
                logits[inside] = learn((~inside).nonzero()[:, 0], inside.nonzero()[:, 0])
            else:
                head = LEARNERS[part](self._training.rows(~inside))
                logits[inside] = head(features[inside])
        return logits[self._held_out]

    def _learned_from_all(self, part: str) -> Head:
        if part in self._zero_shot:
            return self._zero_shot[part]
        return LEARNERS[part](self._training)
