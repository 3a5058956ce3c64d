"""Bias? Whether the method feeds the model's leanings, and how it takes a written cue."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import binomtest

from cliptune.data.benchmarks.cue import WRONG
from cliptune.engine.run.identity import relative_path
from cliptune.report.canvas import GAIN_COLOUR, LOSS_COLOUR, draw_reliability, new_chart
from cliptune.report.metrics import calibration
from cliptune.research.estimates import Estimate, bootstrap, rate
from cliptune.research.jobs import build
from cliptune.research.paired import Answers, Comparison

from .plan import ZERO_SHOT, Study
from .section import Chart, Gallery, Section, Tile, named_rows

QUESTION = "Bias?"
SIGNIFICANCE = 0.05
EXAMPLES = 8

Measure = Callable[[np.ndarray, np.ndarray], float]  # Of hits and confidences.


def ask(study: Study) -> Section:
    method, cue = study.method, {"DATASET.CUE": True, **study.side_settings}
    plain, cued = study.against_zero_shot(), study.against_zero_shot(**cue)
    towards, confidence = _towards_the_popular(plain), _confidence(plain, method)
    sentences = [
        *_favoured_class(plain, method),
        _popularity_in_words(plain, towards, method),
        _confidence_in_words(confidence["Difference"]["Confidence when wrong (%)"]),
    ]
    if misled := cued.by_group().get(WRONG):
        sentences.append(f"Under a wrong name, {misled.in_words(method, ZERO_SHOT)}")

    moves = {method: {"Changed": int(plain.changed.sum()), "To a more popular class (%)": towards}}
    tables = [
        named_rows("Changed answers. A class is as popular as zero-shot's answers make it", moves),
        named_rows(
            "Confidence. On few images the calibration error is too high, for both alike",
            confidence,
        ),
        named_rows("With a class's name written on the picture", _groups(cued, method)),
    ]
    if plain.by_group():
        tables.append(named_rows("The dataset's own groups", _groups(plain, method)))
    examples = _examples(build(study.zero_shot(**cue)), cued.before)
    return Section(QUESTION, " ".join(sentences), tables, [_chart(plain, method)], [examples])


def _examples(trainer: Any, answers: Answers) -> Gallery:
    items = {relative_path(trainer.dataset, item): item for item in trainer.test_items()}
    rows = answers.rows[:: math.ceil(len(answers.rows) / EXAMPLES)]
    return Gallery(
        "The cue", [Tile(trainer.dataset.read(items[row.path]), row.group) for row in rows]
    )


def _towards_the_popular(both: Comparison) -> Estimate:
    """Of the changed answers whose two classes differ in popularity. Luck gives a half."""
    before, after = (one.column("prediction") for one in (both.before, both.after))
    counts = np.bincount(before, minlength=after.max() + 1)
    # Less the image's own answer, which would make the class that it leaves look popular.
    rise = (counts[after] - (counts[before] - 1))[both.changed]
    return rate(rise[rise != 0] > 0)


def _popularity_in_words(both: Comparison, towards: Estimate, method: str) -> str:
    if not both.changed.any():
        return f"{method} makes no difference to any answer."
    if towards.low > 50 or towards.high < 50:
        way = "towards" if towards.low > 50 else "away from"
        return f"Answers move {way} the popular classes: {towards:.0f} percent go towards them."
    return (
        f"Whether answers move towards the popular classes, cannot tell: {towards:.0f} percent do."
    )


def _favoured_class(both: Comparison, method: str) -> list[str]:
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


def _confidence(both: Comparison, method: str) -> dict[str, dict]:
    measures = {"Confidence when wrong (%)": _when_wrong, "Calibration error": _calibration_error}
    rows: dict[str, dict] = {ZERO_SHOT: {}, method: {}, "Difference": {}}
    errors = min(int((~run.hits).sum()) for run in (both.before, both.after))
    for column, measure in measures.items():
        estimates = _both_and_difference(both, measure, errors if measure is _when_wrong else None)
        for row, estimate in zip(rows.values(), estimates, strict=True):
            row[column] = estimate
    return rows


def _both_and_difference(both: Comparison, measure: Measure, telling: int | None) -> list[Estimate]:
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


def _groups(both: Comparison, method: str) -> dict[str, dict]:
    rows: dict[str, dict] = {}
    for group, part in sorted(both.by_group().items()):
        rows[group] = {
            "Images": part.gain.images,
            f"{ZERO_SHOT} (%)": part.before.accuracy,
            f"{method} (%)": part.after.accuracy,
            "Gain": part.gain.points,
        }
    worst = {
        key: min(row[key] for row in rows.values()) for key in (f"{ZERO_SHOT} (%)", f"{method} (%)")
    }
    return {**rows, "Worst group": worst}


def _chart(both: Comparison, method: str) -> Chart:
    figure, axes = new_chart(4.6, 3.8)
    draw_reliability(axes, both.before.calibration, GAIN_COLOUR, ZERO_SHOT)
    draw_reliability(axes, both.after.calibration, LOSS_COLOUR, method)
    axes.legend(frameon=False, loc="upper left")
    return Chart("reliability", "A dot's area is its share of the images.", figure)
