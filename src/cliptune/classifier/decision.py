"""How common the classes are taken to be, and which errors matter most."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliptune.data.names import label_key
from cliptune.errors import CliptuneError, some_of, unknown_name
from cliptune.heads import Fit, TrainingSet
from cliptune.heads.stacking import effective_count
from cliptune.heads.thresholds import Goal, answers_of, estimate_prior, offsets_for

EVEN, LABELLED, POOL = PRIORS = ("even", "labelled", "pool")
EVERY_CLASS = ""  # As a key of `recall` or `precision`.


class Threshold(NamedTuple):
    """What a goal came to on held-out pictures. Rates are in percent."""

    label: str
    measure: str
    asked: float
    right: int
    pictures: int  # Of the class for recall, and answered with it for precision.
    interval: tuple[float, float]  # 95%, for new pictures

    def __str__(self) -> str:
        low, high = self.interval
        text = (
            f"{self.measure.capitalize()} of {self.label}: {low:.1f} to {high:.1f}% (95% "
            f"interval), from {self.right:,} of {self.pictures:,} held-out pictures."
        )
        if 100 * self.right / (self.pictures + 1) >= self.asked - 1e-6:
            return text
        return f"{text} That makes {self.asked:g}% unlikely. Label more pictures of this class."


@dataclass(frozen=True)
class Decision:
    prior: str | Mapping[str, float] = EVEN  # One of PRIORS, or each class's share or count.
    recall: Mapping[str, float] = field(default_factory=dict)  # By label, from 0 to 1.
    precision: Mapping[str, float] = field(default_factory=dict)

    def check(self, labels: Sequence[str], multi_label: bool, labelled: int, pool: int) -> None:
        """Before the work, from the numbers of labelled and of unlabelled pictures."""
        goals = self._goals(labels, multi_label)
        if multi_label and self.prior != EVEN:
            raise CliptuneError(
                "With several labels a picture, the classes are as common as they are labelled. "
                "Leave --prior out; --recall and --precision move a class's threshold."
            )
        if not isinstance(self.prior, str):
            _given_shares(self.prior, labels)
        elif self.prior not in PRIORS:
            raise unknown_name("prior", self.prior, PRIORS, "Or give each class's share.")
        if self.prior == POOL and not pool:
            raise CliptuneError("--prior pool needs pictures without labels. Give them as --pool.")
        if (goals or self.prior == LABELLED) and not labelled:
            flag = f"--{goals[0].measure}" if goals else "--prior labelled"
            raise CliptuneError(f"{flag} needs labelled pictures. Leave it out, or label some.")

    def shares(self, fit: Fit, training: TrainingSet, labels: Sequence[str]) -> Tensor | None:
        """The prior [C]; None if it is even."""
        if not isinstance(self.prior, str):
            return _given_shares(self.prior, labels)
        if self.prior == LABELLED:
            counts = training.targets.sum(0) + 1  # So that no class is impossible.
            return counts / counts.sum()
        if self.prior == POOL and not len(training.unlabelled):
            raise CliptuneError(
                "--prior pool needs pictures without labels, and none could be read."
            )
        if self.prior == POOL:
            return estimate_prior(fit.head(training.unlabelled))
        return None

    def offsets(
        self,
        shares: Tensor | None,
        fit: Fit,
        training: TrainingSet,
        labels: Sequence[str],
        multi_label: bool,
    ) -> tuple[Tensor | None, list[Threshold]]:
        """What is added to the logits [C], if anything, and what the goals came to."""
        offsets = torch.zeros(len(labels)) if shares is None else (len(labels) * shares).log()
        if not (goals := self._goals(labels, multi_label)):
            return None if shares is None else offsets, []
        choice: Any = fit.choice
        is_fair = ~training.is_picked[choice.held_out]
        held_out = training.leading().rows(choice.held_out[is_fair])
        logits, targets = choice.chosen.logits[is_fair] + offsets, held_out.targets
        if lacking := [labels[goal.label] for goal in goals if not targets[:, goal.label].any()]:
            raise CliptuneError(
                f"There is no picture of {some_of(lacking)} to set a threshold on. That takes "
                "several different ones of the class, which `suggest` did not pick as typical or "
                "unsure. Label more, or leave the threshold out."
            )
        moved = offsets_for(goals, logits, targets, multi_label)
        answers = answers_of(logits + moved, multi_label)
        return offsets + moved, [_reached(goal, answers, held_out, labels) for goal in goals]

    def _goals(self, labels: Sequence[str], multi_label: bool) -> list[Goal]:
        goals: dict[int, Goal] = {}
        for measure in ("recall", "precision"):
            for name, value in sorted(getattr(self, measure).items()):  # A named class comes last.
                if not (isinstance(value, Real) and 0 < float(value) < 1):
                    raise CliptuneError(
                        f"A {measure} of {value!r} is not between 0 and 1. Give one such as 0.95."
                    )
                if name == EVERY_CLASS and not multi_label:
                    raise CliptuneError(
                        f"Raising one class's {measure} lowers another's. Name the class, as in "
                        f"--{measure} {labels[0]}={value}."
                    )
                every = range(len(labels))
                for label in every if name == EVERY_CLASS else [_index_of(name, labels)]:
                    if label in goals and goals[label].measure != measure:
                        raise CliptuneError(
                            f"{labels[label]} has one threshold. Give its recall or its precision."
                        )
                    goals[label] = Goal(measure, label, float(value))
        return list(goals.values())


def _index_of(name: object, labels: Sequence[str]) -> int:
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
        if shares[label := _index_of(name, labels)]:
            raise CliptuneError(f"The prior has {labels[label]} twice. Keep one.")
        shares[label] = float(share)
    if missing := [label for label, share in zip(labels, shares, strict=True) if not share]:
        raise CliptuneError(f"The prior lacks {some_of(missing)}. Give every class's share.")
    return (shares / shares.sum()).float()


def _reached(
    goal: Goal, answers: Tensor, held_out: TrainingSet, labels: Sequence[str]
) -> Threshold:
    """Clopper and Pearson's interval, in which a group counts as one picture."""
    from scipy.stats import beta

    answered, true = answers[:, goal.label], held_out.targets[:, goal.label]
    among = true if goal.measure == "recall" else answered
    right, pictures = int((answered & true).sum()), int(among.sum())
    worth = effective_count(held_out.groups[among]) / pictures if pictures else 0
    hits, misses = worth * right, worth * (pictures - right)
    low = beta.ppf(0.025, hits, misses + 1) if hits else 0
    high = beta.ppf(0.975, hits + 1, misses) if misses else 1
    interval = 100 * float(low), 100 * float(high)
    return Threshold(labels[goal.label], goal.measure, 100 * goal.value, right, pictures, interval)
