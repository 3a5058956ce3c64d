"""What a fit tried, what it chose, and what its whole rule came to on held-out pictures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.errors import some_of
from cliptune.heads.decision import Decision, HeldOut
from cliptune.heads.stacking import effective_count
from cliptune.heads.task import FALSE_ALARMS, Goal
from cliptune.report.metrics import Z_95, accuracy_interval

from .goals import Goals

MAX_SHARES_SHOWN, CURVE_POINTS = 12, 100


@dataclass(frozen=True)
class Score:
    """Of held-out pictures, in percent. None where it could not be measured."""

    name: str
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    log_loss: float | None = None
    mean_average_precision: float | None = None  # Only with several labels a picture.

    @classmethod
    def of(cls, name: str, decision: Decision, logits: Tensor, held_out: HeldOut) -> Self:
        """Of the whole rule, where the classes are as common as its prior says."""
        task, targets, weights = decision.task, held_out.targets, decision.weights(held_out.targets)
        answers, is_known = decision.answers(logits, held_out.familiarity)
        logits, hits = decision(logits, held_out.familiarity)[0], (answers == targets).all(1)
        share, count = weighted_share(hits & is_known, weights, held_out)
        loss = float((weights * task.losses(logits, targets)).mean())
        interval = accuracy_interval(share * count, count)
        return cls(name, 100 * share, interval, loss, task.mean_average_precision(logits, targets))


def weighted_share(hits: Tensor, weights: Tensor, held_out: HeldOut) -> tuple[float, float]:
    """And how many unrelated pictures would give as narrow an interval.

    A group counts as one picture. A block counts as few as its pictures' agreement with each other
    shows, and as no fewer than one.
    """
    from scipy.stats import t

    most, fewest = (effective_count(one, weights) for one in (held_out.groups, held_out.blocks))
    weights, blocks = weights.double() / weights.double().sum(), len(held_out.blocks.unique())
    share = min(float(weights @ hits.double()), 1)
    spread = float(held_out.blocks.bincount(weights * (hits.double() - share)).square().sum())
    if blocks < 2 or hits.all() or not spread:
        return share, most
    # Korn and Graubard's: by the variance between the blocks, and by how few they are.
    count = share * (1 - share) / spread * (blocks - 1) / blocks
    return share, min(most, max(fewest, count * float(Z_95 / t.ppf(0.975, blocks - 1)) ** 2))


@dataclass(frozen=True)
class Threshold:
    """What a goal came to on held-out pictures. Rates are in percent."""

    label: str
    measure: str
    asked: float
    right: int
    pictures: int  # Of the class for recall, and answered with it for precision.
    interval: tuple[float, float]  # 95%, for new pictures
    # Its price. None for a classifier of an earlier release.
    recall: float | None = None
    false_alarms: float | None = None  # Of the other classes' pictures: those that get this one.
    curve: Sequence[tuple[float, float]] = ()  # False alarms and recall at other thresholds.
    expected: float | None = None  # The measure itself, if the next picture went wrong.

    @classmethod
    def of(cls, goal: Goal, label: str, decision: Decision, held_out: HeldOut) -> Self:
        logits, _, familiarity, targets, *_ = held_out
        true, weights = targets[:, goal.label], decision.weights(targets)

        def rates(answered: Tensor) -> tuple[float, float]:
            return _percent(answered, weights, ~true), _percent(answered, weights, true)

        answered = decision.answers(logits, familiarity)[0][:, goal.label]
        if goal.measure == FALSE_ALARMS:
            low, high = _exact_interval(~answered, true, weights, held_out)
            counts = int((true & ~answered).sum()), int(true.sum())
            return cls(label, goal.measure, 100 * goal.value, *counts, (100 * low, 100 * high))
        among = true if goal.measure == "recall" else answered
        low, high = _exact_interval(answered & true, among, weights, held_out)
        one_more = weights[true if goal.measure == "recall" else ~true].mean().nan_to_num(1)
        expected = float(weights[answered & true].sum() / (weights[among].sum() + one_more))
        if goal.measure == "precision" and decision.shares is not None:
            # Those that were answered cannot show how often a much commoner class would be.
            odds = weights[true].sum() / weights[~true].sum()
            found, alarms = (
                _exact_interval(answered, one, weights, held_out) for one in (true, ~true)
            )
            low, high = (
                float(odds * hits / (odds * hits + wrong).clamp(min=1e-9))
                for hits, wrong in zip(found, alarms[::-1], strict=True)
            )
        margins = decision.task.margins(decision(logits, familiarity)[0], goal.label)
        floor = torch.inf if decision.floors is None else float(decision.floors[goal.label])
        is_known = familiarity >= min(floor, decision.unknown_below)
        steps = margins[true].quantile(torch.linspace(1, 0, CURVE_POINTS), interpolation="lower")
        curve = [rates(is_known & (margins >= step)) for step in steps.unique_consecutive()]
        right, pictures = int((answered & true).sum()), int(among.sum())
        interval, (false_alarms, recall) = (100 * float(low), 100 * float(high)), rates(answered)
        asked = label, goal.measure, 100 * goal.value
        return cls(*asked, right, pictures, interval, recall, false_alarms, curve, 100 * expected)

    def __str__(self) -> str:
        low, high = self.interval
        text = (
            f"{self.measure.capitalize()} {'on' if self.measure == FALSE_ALARMS else 'of'} "
            f"{self.label}: {low:.1f} to {high:.1f}% (95% "
            f"interval), from {self.right:,} of {self.pictures:,} held-out pictures."
        )
        if self.measure == FALSE_ALARMS:
            if self.pictures >= (needed := math.ceil(100 / self.asked - 1 - 1e-6)):
                return text
            return (
                f"{text} They are too few for {self.asked:g}%, which takes {needed:,}. Expect "
                f"{100 / (self.pictures + 1):.1f}%."
            )
        if self.false_alarms is not None and self.measure == "recall":
            text += f" False alarms: {self.false_alarms:.1f}% of the other pictures."
        elif self.recall is not None:
            text += f" It finds {self.recall:.1f}% of the class's pictures."
        if (self.expected or 100 * self.right / (self.pictures + 1)) >= self.asked - 1e-3:
            return text
        return f"{text} That makes {self.asked:g}% unlikely. Label more pictures."


def _exact_interval(
    hits: Tensor, among: Tensor, weights: Tensor, held_out: HeldOut
) -> tuple[float, float]:
    """Clopper and Pearson's, from 0 to 1, in which related pictures count for less."""
    from scipy.stats import beta

    if not among.any():
        return 0, 1
    own = HeldOut(*(values[among] for values in held_out))
    share, count = weighted_share(hits[among], weights[among], own)
    right, wrong = share * count, (1 - share) * count
    low = beta.ppf(0.025, right, wrong + 1) if hits[among].any() else 0
    return float(low), 1 if hits[among].all() else float(beta.ppf(0.975, right + 1, wrong))


def _percent(hits: Tensor, weights: Tensor, among: Tensor) -> float:
    return 100 * float(
        weights[among & hits].double().sum() / weights[among].double().sum().clamp(min=1e-9)
    )


@dataclass(frozen=True)
class FitSummary:
    chosen: str
    candidates: Sequence[Score]  # Before the prior, the thresholds and rejection.
    estimate: Score | None  # None if no fair sample could be held out.
    notes: Sequence[str]
    held_out: int = 0  # The pictures that the estimate is from.
    uncovered: Sequence[str] = ()  # The labels of the classes that the estimate says nothing of.
    thresholds: Sequence[Threshold] = ()
    remarks: Sequence[str] = ()  # On the prior and on rejection.

    def deciding(
        self, goals: Goals, decision: Decision, labels: Sequence[str], held_out: HeldOut | None
    ) -> Self:
        """With the figures of another decision, which only `held_out` can give."""
        remarks, estimate, thresholds = [], self.estimate if held_out else None, []
        if decision.shares is not None:
            pairs = zip(labels, decision.shares.tolist(), strict=True)
            each = some_of([f"{label} {share:.1%}" for label, share in pairs], MAX_SHARES_SHOWN)
            remarks.append(f"The prior is: {each}.{' So it is in the estimate.' * bool(estimate)}")
        if held_out:
            asked = decision.task.reported(goals.thresholds(decision.task, labels))
            asked = [goal for goal in asked if held_out.targets[:, goal.label].any()]
            thresholds = [Threshold.of(one, labels[one.label], decision, held_out) for one in asked]
        if held_out and estimate:
            logits = held_out.unbiased_logits
            estimate = Score.of(estimate.name, decision, logits, held_out)
            if goals.reject:
                is_known = decision.answers(logits, held_out.familiarity)[1]
                share = _percent(~is_known, decision.weights(held_out.targets), is_known | True)
                remarks.append(
                    f"Of the held-out pictures, {share:.1f}% are answered unknown, which the "
                    "estimate counts as wrong."
                )
        floors = [] if decision.floors is None else decision.floors.tolist()
        if spared := [labels[at] for at, one in enumerate(floors) if one < decision.unknown_below]:
            remarks.append(
                f"To keep its recall, less of what looks like {some_of(spared)} is rejected."
            )
        return replace(self, estimate=estimate, thresholds=thresholds, remarks=remarks)

    def record(self) -> dict[str, Any]:
        """What is kept of it in results.json, and in the classifier's file."""
        thresholds = [asdict(one) | {"text": str(one)} for one in self.thresholds]
        return asdict(self) | {"thresholds": thresholds}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        def built(kind: Any, fields: Mapping[str, Any]) -> Any:
            own = {key: fields[key] for key in kind.__annotations__ if key in fields}
            if own.get("interval"):
                own["interval"] = tuple(own["interval"])
            if own.get("curve"):
                own["curve"] = list(map(tuple, own["curve"]))
            return kind(**own)

        scores = {
            "candidates": [built(Score, one) for one in record["candidates"]],
            "estimate": record["estimate"] and built(Score, record["estimate"]),
            "thresholds": [built(Threshold, one) for one in record["thresholds"]],
        }
        return built(cls, {**record, **scores})
