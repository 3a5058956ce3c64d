"""What a classifier is mixed from, and what the choice among such mixtures gives."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor

from .folds import Split
from .head import Head
from .learners import Learner
from .training_set import TrainingSet

ZERO_SHOT, ENSEMBLE, POOL = "Zero-shot", "Zero-shot, template ensemble", "pool"


class FeatureSet(NamedTuple):
    """The embedding and the features after it, `length` in all."""

    name: str
    length: int
    is_costly: bool = False  # Whether it takes another pass over each picture.


class Part(NamedTuple):
    """A learner, and the features that it reads. Without one, its logits come from outside."""

    learn: Learner | None
    length: int = 1
    is_costly: bool = False
    keeps_pictures: bool = False  # Whether its head holds their embeddings, and so is not linear.

    @classmethod
    def fixed(cls, head: Head) -> "Part":
        return cls(lambda _: head)

    def head(self, training: TrainingSet, pictures: Tensor | None = None) -> Head:
        assert self.learn
        read = training.narrowed(self.length)
        return self.learn(read if pictures is None else read.rows(pictures))


Recipe = Mapping[str, Part]  # By name.


class Mixing(NamedTuple):
    weights: dict[str, float]  # By part.
    offsets: Tensor | None = None  # [C]
    log_loss: float = math.nan  # Of the held-out pictures that it was fitted to, if any.

    def logits(self, of_part: Callable[[str], Tensor]) -> Tensor:
        mixed = reduce(add, (of_part(name) * weight for name, weight in self.weights.items()))
        return mixed if self.offsets is None else mixed + self.offsets

    def head(self, of_part: Callable[[str], Head]) -> Head:
        mixed = reduce(add, (of_part(name) * weight for name, weight in self.weights.items()))
        return mixed if self.offsets is None else mixed.shifted(self.offsets)


@dataclass(frozen=True)
class Candidate:
    name: str
    head: Head | None  # None for an outside learner, which is only given a temperature.
    mixing: Mixing
    logits: Tensor = field(default_factory=lambda: torch.empty(0))  # [n, C], of held-out pictures
    teacher: Mixing | None = None  # If it has learned from the pool: what first answered for that.


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    chosen: Candidate
    folds: list[Split]  # Empty if the classes are too small. The weights then follow a rule.
    held_out: Tensor  # [n] indices of the pictures, fold by fold
    logits: Tensor  # [n, C], each row from a choice and weights that its label had no part in
    pictured: Sequence[bool] = ()  # Which classes had pictures.
