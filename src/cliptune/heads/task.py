"""What is asked of a classifier. All that differs between the kinds of answer is in a `Task`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Final, Literal, NamedTuple

import torch
from torch import Tensor

from cliptune.errors import CliptuneError
from cliptune.files import digest

from .candidates import ZERO_SHOT, Candidate, FeatureSet, Mixing, Recipe
from .confidence import Familiarity
from .folds import Split
from .head import Head
from .pool import Pool
from .training_set import TrainingSet

TASKS: dict[str, "Task"] = {}  # By the name that a classifier's file has.
FALSE_ALARMS: Final = "false alarms"


class Goal(NamedTuple):
    measure: Literal["recall", "precision", "false alarms"]  # The last is the class's misses.
    label: int
    value: float  # From 0 to 1.


class Task(ABC):
    """Logits are [N, C]. So are targets and answers, which are bool."""

    name: ClassVar[str]
    flags: ClassVar[Mapping[str, Any]] = {}  # How users ask for it, and how files declare it.
    refusals: ClassVar[Mapping[str, str]] = {}  # What it cannot do, each with what to say then.
    # Words that fit any picture. Zero-shot answers the classes that fit it better.
    neutral_names: ClassVar[tuple[str, ...]] = ()
    more_templates: ClassVar[tuple[str, ...]] = ()  # Of an ensemble that is tried too.
    # What a fit says where it cannot estimate at all, and where not for some classes.
    too_few_to_hold_out: ClassVar[str]
    not_covered: ClassVar[str]
    # The pool is dropped if it does worse on held-out pictures by this many standard errors.
    pool_veto: ClassVar[float]
    goal_class: ClassVar[str] = ""  # The one that a goal without a class is for; else all.

    def __init_subclass__(cls) -> None:
        TASKS[cls.name] = cls()

    def __repr__(self) -> str:
        return f"Task({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return task_named, (self.name,)

    def check_can(self, feature: str, **words: object) -> None:
        if refusal := self.refusals.get(feature):
            raise CliptuneError(refusal.format(**words))

    # A picture's labels

    def allows(self, count: int) -> bool:
        """Whether a picture can have that many."""
        return True

    @abstractmethod
    def listed(self, label: Any) -> list[Any]:
        """From one picture's, as a caller gives them."""

    def label_set(self, labels: tuple[int, ...]) -> tuple[int, ...] | None:
        """For a `Prediction`. None where its one label says it all."""
        return labels

    def number_of(self, labels: Sequence[int]) -> int:
        """Stands for them in predictions.csv, and fits into 64 bits."""
        return int(digest(map(str, labels))[:15], 16)

    # From logits to answers

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def answers(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def margins(self, logits: Tensor, label: int) -> Tensor:
        """[N]: above zero where that class is answered."""

    @abstractmethod
    def sureness(self, logits: Tensor) -> Tensor:
        """[N]: how far each picture is from getting another answer."""

    def leads(self, logits: Tensor) -> Tensor:
        """[N]: the same in logits, which tell even very sure answers apart."""
        return self.sureness(logits)

    @abstractmethod
    def chances(self, logits: Tensor, answers: Tensor) -> Tensor:
        """[N]: the probability that just these answers are right."""

    def centred(self, logits: Tensor) -> Tensor:
        """Less what has no bearing on the probabilities."""
        return logits

    def settled(self, goals: list[Goal]) -> list[Goal]:
        """Those that set its thresholds, from those that were asked for."""
        return goals

    def reported(self, goals: list[Goal]) -> list[Goal]:
        return goals

    # Against the truth

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[N]: the log loss. The targets may be probabilities."""

    @abstractmethod
    def metrics(self, logits: Tensor, targets: Tensor, labels: Sequence[str]) -> dict[str, Any]:
        """Those of results.json."""

    def mean_average_precision(self, logits: Tensor, targets: Tensor) -> float | None:
        """In percent, where the accuracy alone says too little."""
        return None

    def check_accuracy(self, accuracy: float, lower_bound: float, classes: int) -> None:  # noqa: B027
        """Warns of one that shows a mistake."""

    def is_untaught(self, targets: Tensor) -> bool:
        """Whether these labels, though there are some, leave nothing to learn."""
        return False

    # Learning

    @abstractmethod
    def folds(self, training: TrainingSet, seed: int, is_cheap: bool) -> list[Split]: ...

    def covered(self, training: TrainingSet, held_out: Tensor) -> Tensor:
        """bool [C]: the classes that an estimate from those pictures tells of."""
        return training.targets[held_out].any(0)

    def splits(
        self, training: TrainingSet, folds: list[Split], seed: int
    ) -> tuple[list[Split], Tensor]:
        """The folds and any further splits, and the weights [n] of their held-out pictures."""
        return folds, torch.ones(sum(len(fold.held_out) for fold in folds))

    @abstractmethod
    def recipes(
        self, training: TrainingSet, zero_shot: Mapping[str, Head], further: Sequence[FeatureSet]
    ) -> dict[str, Recipe]:
        """The candidates, by name."""

    @abstractmethod
    def stack(
        self, training: TrainingSet, recipe: Recipe, logits: Tensor, rows: Tensor, weights: Tensor
    ) -> Mixing:
        """From its P parts' held-out logits [P, n, C] of the pictures `rows`, and their weights."""

    def without_labels(self, zero_shot: Head, embeddings: Tensor) -> tuple[str, Head]:
        return ZERO_SHOT, zero_shot

    def without_folds(
        self, training: TrainingSet, zero_shot: Mapping[str, Head], further: Sequence[FeatureSet]
    ) -> Candidate:
        return Candidate(ZERO_SHOT, next(iter(zero_shot.values())), Mixing({}))

    @abstractmethod
    def with_pool(self, pool: Pool, teacher: Head, labelled: Tensor) -> Head:
        """`labelled` are the indices of the pictures whose labels may be used."""

    @abstractmethod
    def familiarity(self, training: TrainingSet, text: Tensor) -> tuple[Familiarity, Tensor]:
        """From the names' unit features [C, D]; and each picture's score [N], as if it were new."""


def task_for(multi_label: bool) -> Task:
    """By the flag that users give."""
    return TASKS["several labels" if multi_label else "one label"]


def task_named(name: str) -> Task:
    return TASKS[name]
