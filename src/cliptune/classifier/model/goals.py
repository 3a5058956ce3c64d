"""What a user asks of a classifier's answers, by the classes' labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.data.names import label_key
from cliptune.errors import CliptuneError, some_of, unknown_name
from cliptune.heads import Familiarity
from cliptune.heads.decision import Decision, HeldOut
from cliptune.heads.task import Goal, Task

from ..prediction import UNKNOWN

EVEN, LABELLED, POOL = PRIORS = ("even", "labelled", "pool")
EVERY_CLASS = ""  # As a key of `recall` or `precision`.
FLAGS = {"recall": "--recall", "precision": "--min-precision"}


@dataclass(frozen=True)
class Goals:
    prior: str | Mapping[str, float] = EVEN  # One of PRIORS, or each class's share or count.
    recall: Mapping[str, float] = field(default_factory=dict)  # By label, from 0 to 1.
    precision: Mapping[str, float] = field(default_factory=dict)
    reject: float = 0.0  # The share of known pictures that may be answered "unknown".

    def __post_init__(self) -> None:
        for key in FLAGS:  # A share alone is read as the flag reads it.
            own = getattr(self, key)
            vars(self)[key] = dict(own) if isinstance(own, Mapping) else {EVERY_CLASS: own}

    def changed(self, **given: Any) -> Self:
        """By those that are not None. A recall or a precision replaces all earlier thresholds."""
        given = {key: value for key, value in given.items() if value is not None}
        cleared: dict[str, Any] = {key: {} for key in FLAGS} if given.keys() & FLAGS.keys() else {}
        return replace(self, **cleared | given)

    def with_false_alarms(self, share: float | None, normal: str | None) -> Self:
        """They are kept as the recall of the normal class."""
        if share is None:
            return self
        if normal is None:
            raise CliptuneError("--false-alarms is for a classifier with --normal. Give --recall.")
        if not (isinstance(share, Real) and 0 < float(share) < 1):
            raise CliptuneError(f"The share of false alarms is {share!r}. Give one such as 0.05.")
        return replace(self, recall={**self.recall, normal: 1 - share})

    def without(self, label: str) -> Self:
        def others(given: Any) -> Any:
            if not isinstance(given, Mapping):
                return given
            return {key: one for key, one in given.items() if label_key(key) != label_key(label)}

        return type(self)(*map(others, vars(self).values()))

    def check(self, task: Task, labels: Sequence[str]) -> None:
        self.thresholds(task, labels)
        if self.prior != EVEN:
            task.check_can("a prior")
        if not isinstance(self.prior, str):
            _given_shares(self.prior, labels)
        elif self.prior not in PRIORS:
            raise unknown_name("prior", self.prior, PRIORS, "Or give each class's share.")
        if self.reject:
            task.check_can("rejection")
        if self.reject and UNKNOWN in map(str.lower, labels):
            raise CliptuneError(
                f"A class is called {UNKNOWN!r}, as a rejected picture is. Rename it."
            )

    def check_pictures(self, labelled: int, unlabelled: int) -> None:
        if self.prior == POOL and not unlabelled:
            raise CliptuneError("--prior pool needs pictures without labels. Give them as --pool.")
        flags = [flag for key, flag in FLAGS.items() if getattr(self, key)]
        if not labelled and (flags := flags + ["--prior labelled"] * (self.prior == LABELLED)):
            raise CliptuneError(f"{flags[0]} needs labelled pictures. Leave it out, or label some.")

    def shares(self, labels: Sequence[str], known: Mapping[str, Tensor]) -> Tensor | None:
        """The prior [C]; None if it is even. `known` has those that only a fit can measure."""
        if not isinstance(self.prior, str):
            return _given_shares(self.prior, labels)
        if self.prior not in (EVEN, *known):
            raise CliptuneError(f"Only a fit can measure --prior {self.prior}. Give it to `fit`.")
        return known.get(self.prior)

    def decision(
        self, start: Decision, labels: Sequence[str], sure: Familiarity, held_out: HeldOut | None
    ) -> Decision:
        """From one that has the prior, with the threshold of rejection and those of the classes."""
        start = replace(start, unknown_below=sure.threshold(self.reject))
        if not (goals := self.thresholds(start.task, labels)):
            return start
        has_pictures = held_out.targets.any(0) if held_out else torch.zeros(len(labels))
        lacking = [labels[goal.label] for goal in goals if not has_pictures[goal.label]]
        if lacking or not held_out:
            raise CliptuneError(
                f"There is no picture of {some_of(lacking)} to set a threshold on. That takes a "
                "fit with several different ones of the class, outside the test split, which "
                "`suggest` did not pick. Label more and fit again, or leave the threshold out."
            )
        return start.meeting(goals, held_out)

    def thresholds(self, task: Task, labels: Sequence[str]) -> list[Goal]:
        goals: dict[int, Goal] = {}
        for measure in ("recall", "precision"):
            for name, value in sorted(getattr(self, measure).items()):  # A named class comes last.
                if not (isinstance(value, Real) and 0 < float(value) < 1):
                    raise CliptuneError(
                        f"A {measure} of {value!r} is not between 0 and 1. Give one such as 0.95."
                    )
                if (name := name or task.goal_class) == EVERY_CLASS:
                    example = f"{FLAGS[measure]} {labels[0]}={value}"
                    task.check_can("a goal for every class", measure=measure, example=example)
                every = range(len(labels))
                for label in every if name == EVERY_CLASS else [index_of(name, labels)]:
                    if label in goals and goals[label].measure != measure:
                        raise CliptuneError(
                            f"{labels[label]} has one threshold. Give its recall or its precision."
                        )
                    goals[label] = Goal(measure, label, float(value))
        return task.settled(list(goals.values()))


def index_of(name: object, labels: Sequence[str]) -> int:
    if name in labels:
        return labels.index(name)
    if (key := label_key(str(name))) not in (keys := list(map(label_key, labels))):
        raise unknown_name("class", str(name), labels)
    return keys.index(key)


def _given_shares(given: Mapping[str, float], labels: Sequence[str]) -> Tensor:
    shares = torch.zeros(len(labels), dtype=torch.float64)
    for name, share in given.items():
        if not (isinstance(share, Real) and 0 < float(share) < math.inf):
            raise CliptuneError(f"The prior of {name} is {share!r}. Give a number above 0.")
        if shares[label := index_of(name, labels)]:
            raise CliptuneError(f"The prior has {labels[label]} twice. Keep one.")
        shares[label] = float(share)
    if missing := [label for label, share in zip(labels, shares, strict=True) if not share]:
        raise CliptuneError(f"The prior lacks {some_of(missing)}. Give every class's share.")
    return (shares / shares.sum()).float()
