"""Chooses a classifier by cross-validation, and estimates its accuracy apart from the choosing.

A candidate is a weighted sum of parts. The weights are fitted to held-out logits, which calibrates
it too. The choice goes by log loss, since on a few pictures accuracy is mostly ties and luck.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from . import learners
from .folds import Split, cross_validation, rehearsals
from .head import Head
from .learners import Learner, TrainingSet
from .stacking import OutOfFoldLogits, stack

# A method that is no head, such as CoOp: the logits [n, C] of a split's held-out pictures.
# It gives None if it cannot be trained.
OutsideLearner = Callable[[Split], Tensor | None]
Weights = dict[str, float]  # By part.

GAUSSIAN = "Gaussian"
LEARNERS: dict[str, Learner] = {
    GAUSSIAN: learners.gaussian,
    "probe": learners.probe,
    "votes": learners.votes,
}
TIE = 0.001  # Of log loss. A part that gains less is left out.
MAX_KEYS = 20_000  # Tip-Adapter's work grows with the square of the pictures.
# The rehearsals know only the classes with pictures as strangers to each other. So where those are
# few beside the ones that have none, the Gaussians' weight is bounded in proportion.
WEIGHT_PER_STRANGER = 16.0

# Where nothing can be held out:
WEIGHT_PER_ODDS = (
    14.0  # The Gaussians' weight over zero-shot's, for even odds of a zero-shot error.
)
MAX_GAUSSIAN_WEIGHT, MIN_ZERO_SHOT_WEIGHT = 6.0, 0.25  # These keep it about as sure as it is right.
EVIDENCE_FOR_OTHER_WORDS = 2.0  # The summed log loss that a later zero-shot must gain on the first.


@dataclass(frozen=True)
class Candidate:
    name: str
    head: Head | None  # None for an outside learner, which is only given a temperature.
    weights: Weights
    hits: Tensor  # bool [n], of the held-out pictures
    log_loss: float | None  # As it decides: every class alike, and with the rehearsals.


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    chosen: Candidate
    folds: list[Split]  # Empty if the classes are too small. The weights then follow a rule.
    held_out: Tensor  # [n] indices of the pictures, fold by fold
    logits: Tensor  # [n, C], each row from a choice and weights that its label had no part in


def choose(
    training: TrainingSet,
    zero_shot: Mapping[str, Head],
    seed: int,
    outside: Mapping[str, OutsideLearner] | None = None,
) -> Choice:
    if folds := cross_validation(training, seed, is_cheap=not outside):
        return _Trial(training, zero_shot, outside or {}, folds, seed).choose()
    weights = weights_by_rule(training, zero_shot)
    parts = {**zero_shot, GAUSSIAN: learners.gaussian(training)}
    head, nothing = _mixture(parts.__getitem__, weights), training.labels[:0]
    chosen = Candidate(f"Zero-shot + {GAUSSIAN}", head, weights, nothing.bool(), None)
    return Choice([chosen], chosen, [], nothing, torch.empty(0, training.classes))


def weights_by_rule(training: TrainingSet, zero_shot: Mapping[str, Head]) -> Weights:
    """Only zero-shot can be tried. The more often it errs, the more the Gaussians count."""
    labels, shares, losses, tried = training.labels, training.shares, {}, {}
    for rank, (name, head) in enumerate(zero_shot.items()):
        logits = head(training.features)
        seen = OutOfFoldLogits(
            logits[None], labels, shares / training.sizes[labels], training.groups
        )
        weight, is_wrong = stack(seen), logits.argmax(1) != labels
        losses[name] = seen.count * seen.log_loss(weight) + rank * EVIDENCE_FOR_OTHER_WORDS
        tried[name] = float(weight), seen.count * seen.mean(is_wrong.float())
    best = min(losses, key=losses.__getitem__)
    temperature, errors = tried[best]
    odds, pictured = (
        (errors + 0.5) / (seen.count - errors + 1),
        training.sizes.bool().float().mean(),
    )
    ratio = WEIGHT_PER_ODDS * odds * float(pictured) ** 2
    own = min(max(temperature, MIN_ZERO_SHOT_WEIGHT), MAX_GAUSSIAN_WEIGHT / ratio)
    return {best: own, GAUSSIAN: own * ratio}


def winner(losses: Mapping[str, float]) -> str:
    return min(losses, key=losses.__getitem__)


def _best(losses: Mapping[str, float], weights: Mapping[str, Weights]) -> str:
    return winner({name: loss + TIE * len(weights[name]) for name, loss in losses.items()})


def _mixture(part: Callable[[str], Head], weights: Weights) -> Head:
    return reduce(add, (part(name) * weight for name, weight in weights.items()))


class _Trial:
    """Its rows are the held-out pictures of the folds, and then those of the rehearsals."""

    def __init__(
        self,
        training: TrainingSet,
        zero_shot: Mapping[str, Head],
        outside: Mapping[str, OutsideLearner],
        folds: list[Split],
        seed: int,
    ) -> None:
        self._training, self._zero_shot, self._outside = training, zero_shot, outside
        self._folds, sizes = folds, training.sizes
        # Each kind of split stands for the classes of its size, and every class counts alike.
        kinds = [(folds, int((sizes > 1).sum()))]
        for size in (0, 1):
            if count := int((sizes == size).sum()):
                kinds.append((rehearsals(training, size, seed), count))
        self._splits = [split for splits, _ in kinds for split in splits]
        self._pictures = torch.cat([split.held_out for split in self._splits])
        self._row_weights = torch.cat([count * self._balanced(splits) for splits, count in kinds])
        self._logits = cache(self._held_out_logits)
        self._recipes = self._list_recipes()

    def choose(self) -> Choice:
        held_out = torch.cat([fold.held_out for fold in self._folds])
        labels, of_folds = self._training.labels[held_out], torch.arange(len(held_out))
        losses, weights = self._weigh(torch.arange(len(self._training.labels)))
        best, candidates, part = _best(losses, weights), {}, cache(self._learned_from_all)
        for name, of_parts in weights.items():
            logits = self._mixed(of_parts, of_folds)
            head = None if name in self._outside else _mixture(part, of_parts)
            candidates[name] = Candidate(
                name, head, of_parts, logits.argmax(1) == labels, losses[name]
            )

        unbiased = []
        for fold in self._folds:
            others, weights = self._weigh(fold.train)
            name = _best(others, weights)
            unbiased.append(
                self._mixed(weights[name], of_folds[torch.isin(held_out, fold.held_out)])
            )
        chosen = candidates[best]
        return Choice([*candidates.values()], chosen, self._folds, held_out, torch.cat(unbiased))

    def _list_recipes(self) -> dict[str, list[str]]:
        """Only the Gaussians know what to make of a class with one picture or none."""
        zero_shot = list(self._zero_shot)
        recipes = {name: [name] for name in zero_shot}
        if self._training.sizes.min() > 1:
            if len(self._training.labels) <= MAX_KEYS:
                recipes["Tip-Adapter"] = [*zero_shot, "votes"]
            recipes |= {"Probe": ["probe"], "Zero-shot + probe": [*zero_shot, "probe"]}
        recipes[f"Zero-shot + {GAUSSIAN}"] = [*zero_shot, GAUSSIAN]
        return recipes | {name: [name] for name in self._outside if self._logits(name) is not None}

    def _weigh(self, pictures: Tensor) -> tuple[dict[str, float], dict[str, Weights]]:
        """Each candidate's log loss and weights, by these pictures' labels alone."""
        training, rows = self._training, torch.isin(self._pictures, pictures)
        own = self._pictures[rows]
        weights, losses = {}, {}
        for name, parts in self._recipes.items():
            logits = torch.stack([self._logits(part)[rows] for part in parts])
            seen = OutOfFoldLogits(
                logits, training.labels[own], self._row_weights[rows], training.groups[own]
            )
            limits = torch.tensor([self._limit(part) for part in parts])
            found = stack(seen, limits)
            weights[name] = dict(zip(parts, found.tolist(), strict=True))
            losses[name] = seen.log_loss(found)
        return losses, weights

    def _limit(self, part: str) -> float:
        sizes = self._training.sizes
        if part != GAUSSIAN or not (absent := int((sizes == 0).sum())):
            return math.inf
        return WEIGHT_PER_STRANGER * (len(sizes) - absent - 1) / math.sqrt(absent)

    def _balanced(self, splits: Sequence[Split]) -> Tensor:
        """Weights of their held-out pictures that sum to one, alike for each class and group."""
        held_out = self._training.rows(torch.cat([split.held_out for split in splits]))
        weights = held_out.shares / held_out.sizes[held_out.labels]
        return weights / weights.sum()

    def _mixed(self, weights: Weights, rows: Tensor) -> Tensor:
        return reduce(add, (weight * self._logits(part)[rows] for part, weight in weights.items()))

    def _held_out_logits(self, part: str) -> Any:
        """[rows, C], or None from an outside learner that failed."""
        training, logits = self._training, []
        if part in self._zero_shot:
            return self._zero_shot[part](training.features[self._pictures])
        for split in self._splits:
            if part not in self._outside:
                head = LEARNERS[part](training.rows(split.train))
                logits.append(head(training.features[split.held_out]))
            elif (own := self._outside[part](split)) is not None:
                logits.append(own)
            else:
                return None
        return torch.cat(logits)

    def _learned_from_all(self, part: str) -> Head:
        return self._zero_shot[part] if part in self._zero_shot else LEARNERS[part](self._training)
