"""Bias? Whether the method feeds the model's leanings, and how it takes a written cue."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import binomtest

from cliptune.data.cue import WRONG
from cliptune.engine.run.identity import relative_path
from cliptune.report.drawing import GAIN_COLOUR, LOSS_COLOUR
from cliptune.report.metrics import calibration

from .answers import Answers, Difference, Estimate, bootstrap, rate
from .plan import ZERO_SHOT, Study, build
from .section import Cell, Chart, Section, Sheet, Table, Tile, new_chart

QUESTION = "Bias?"
SIGNIFICANCE = 0.05
EXAMPLES = 8

Measure = Callable[[np.ndarray, np.ndarray], float]  # Of hits and confidences.


def ask(study: Study) -> Section:
    method, cue = study.method, {"DATASET.CUE": True, **study.side_settings}
    plain = Difference.between(study.answers(study.zero_shot()), study.answers(study.job(method)))
    cued = Difference.between(
        study.answers(study.zero_shot(**cue)), study.answers(study.job(method, cue))
    )
    towards, confidence = _towards_the_popular(plain), _confidence(plain, method)
    misled = cued.before.column("group") == WRONG
    sentences = [
        *_favoured_class(plain, method),
        _popularity_in_words(plain, towards, method),
        _confidence_in_words(confidence["Difference"]["Confidence when wrong (%)"]),
    ]
    if misled.any():
        under_a_wrong_name = Difference(cued.before.where(misled), cued.after.where(misled))
        sentences.append(f"Under a wrong name, {under_a_wrong_name.in_words(method, ZERO_SHOT)}")

    moves: dict[str, Cell] = {
        "Changed": int(plain.changed.sum()),
        "To a more popular class (%)": towards,
    }
    tables = [
        Table(
            "Changed answers. A class is as popular as zero-shot's answers make it", {method: moves}
        ),
        Table(
            "Confidence. On few images the calibration error is too high, for both alike",
            confidence,
        ),
        Table("With a class's name written on the picture", _groups(cued, method)),
    ]
    if any(plain.before.column("group")):
        tables.append(Table("The dataset's own groups", _groups(plain, method)))
    examples = _examples(build(study.zero_shot(**cue)), cued.before)
    return Section(QUESTION, " ".join(sentences), tables, [_chart(plain, method)], [examples])


def _examples(trainer: Any, answers: Answers) -> Sheet:
    items = {relative_path(trainer.dataset, item): item for item in trainer.test_items()}
    rows = answers.rows[:: math.ceil(len(answers.rows) / EXAMPLES)]
    return Sheet(
        "The cue", [Tile(trainer.dataset.read(items[row.path]), row.group) for row in rows]
    )


def _towards_the_popular(both: Difference) -> Estimate:
    """Of the changed answers whose two classes differ in popularity. Luck gives a half."""
    before, after = (one.column("prediction") for one in (both.before, both.after))
    counts = np.bincount(before, minlength=after.max() + 1)
    # Less the image's own answer, which would make the class that it leaves look popular.
    rise = (counts[after] - (counts[before] - 1))[both.changed]
    return rate(rise[rise != 0] > 0)


def _popularity_in_words(both: Difference, towards: Estimate, method: str) -> str:
    if not both.changed.any():
        return f"{method} makes no difference to any answer."
    if towards.low > 50 or towards.high < 50:
        way = "towards" if towards.low > 50 else "away from"
        return f"Answers move {way} the popular classes: {towards:.0f} percent go towards them."
    return (
        f"Whether answers move towards the popular classes, cannot tell: {towards:.0f} percent do."
    )


def _favoured_class(both: Difference, method: str) -> list[str]:
    """A class that gains more wrong answers than it loses, allowing for the number of classes."""
    wrong = [
        one.column("prediction")[both.changed & ~one.hits] for one in (both.before, both.after)
    ]
    classes = 1 + int(both.after.column("prediction").max())
    lost, gained = (np.bincount(one, minlength=classes)[:classes] for one in wrong)
    candidates = np.flatnonzero(gained > lost)
    tests = len({*both.before.column("prediction"), *both.after.column("prediction")})
    p_values = {
        int(at): binomtest(gained[at], gained[at] + lost[at], alternative="greater").pvalue
        for at in candidates
    }
    if not p_values or min(p_values.values()) * tests > SIGNIFICANCE:
        return []
    favoured = min(p_values, key=p_values.__getitem__)
    name = next(row.prediction_name for row in both.after.rows if row.prediction == favoured)
    return [
        f"Flagged: {method} favours the class {name}, which gains {gained[favoured]} wrong answers "
        f"and loses {lost[favoured]}."
    ]


def _confidence(both: Difference, method: str) -> dict[str, dict]:
    measures = {"Confidence when wrong (%)": _when_wrong, "Calibration error": _calibration_error}
    rows: dict[str, dict] = {ZERO_SHOT: {}, method: {}, "Difference": {}}
    errors = min(int((~run.hits).sum()) for run in (both.before, both.after))
    for column, measure in measures.items():
        estimates = _both_and_difference(both, measure, errors if measure is _when_wrong else None)
        for row, estimate in zip(rows.values(), estimates, strict=True):
            row[column] = estimate
    return rows


def _both_and_difference(both: Difference, measure: Measure, telling: int | None) -> list[Estimate]:
    def on(run: Answers) -> Callable[[np.ndarray], float]:
        hits, confidences = run.hits, run.column("confidence")
        return lambda some: measure(hits[some], confidences[some])

    before, after = on(both.before), on(both.after)
    statistics = before, after, lambda some: after(some) - before(some)
    return [bootstrap(statistic, len(both.before.rows), telling) for statistic in statistics]


def _when_wrong(hits: np.ndarray, confidences: np.ndarray) -> float:
    return math.nan if hits.all() else 100 * confidences[~hits].mean()


def _calibration_error(hits: np.ndarray, confidences: np.ndarray) -> float:
    return calibration(hits, confidences).expected_error


def _confidence_in_words(change: Estimate) -> str:
    if math.isnan(change.low):
        return "Whether it is surer when it is wrong, cannot tell: there are too few errors."
    if abs(change.low) + abs(change.high) < 0.05:
        return "It is just as sure when it is wrong."
    verdict = (
        "Whether it is surer when it is wrong, cannot tell",
        "It is surer when it is wrong",
        "It is less sure when it is wrong",
    )
    return f"{verdict[change.sign]}: {change:+z.1f} points."


def _groups(both: Difference, method: str) -> dict[str, dict]:
    groups = both.before.column("group")
    rows: dict[str, dict] = {}
    for group in sorted(filter(None, set(groups))):
        part = Difference(both.before.where(groups == group), both.after.where(groups == group))
        rows[str(group)] = {
            "Images": len(part.before.rows),
            f"{ZERO_SHOT} (%)": part.before.accuracy,
            f"{method} (%)": part.after.accuracy,
            "Gain": part.gain,
        }
    worst = {
        key: min(row[key] for row in rows.values()) for key in (f"{ZERO_SHOT} (%)", f"{method} (%)")
    }
    return {**rows, "Worst group": worst}


def _chart(both: Difference, method: str) -> Chart:
    figure, axes = new_chart(4.6, 3.8, xlabel="confidence (%)", ylabel="accuracy (%)")
    axes.plot([0, 100], [0, 100], color="grey", linestyle=":")
    runs: dict[str, Answers] = {ZERO_SHOT: both.before, method: both.after}
    for (name, run), colour in zip(runs.items(), (GAIN_COLOUR, LOSS_COLOUR), strict=True):
        bins = calibration(run.hits, run.column("confidence"))
        axes.scatter(
            100 * bins.confidence,
            100 * bins.accuracy,
            10 + 300 * bins.share,
            colour,
            alpha=0.6,
            label=name,
        )
    axes.legend(frameon=False, loc="upper left")
    return Chart("reliability", "A dot's area is its share of the images.", figure)
