"""Against labels? How many labels a class give what the method gives."""

import math
from typing import Any

import numpy as np

from cliptune.errors import CliptuneError
from cliptune.report.canvas import GAIN_COLOUR, LOSS_COLOUR, new_chart
from cliptune.research.estimates import bootstrap
from cliptune.research.paired import Answers, Comparison

from .plan import ZERO_SHOT, Study
from .section import Chart, Section, error_bars, named_rows

QUESTION = "Against labels?"


def ask(study: Study) -> Section:
    shots = sorted(set(study.shots))
    settings: dict[str, Any] = {"TEMPLATES": [study.template]}
    if study.results["dataset"] == "Folder":  # Its held-out pictures are another list to draw from.
        settings["TEST.MAX_SAMPLES"] = -1
    jobs = {study.method: study.job(study.method), ZERO_SHOT: study.zero_shot()}
    for count in shots:
        name = f"{count} label{'s' * (count > 1)} a class"
        jobs[name] = study.job("Auto", {"DATASET.NUM_SHOTS": count, **settings})
        try:
            study.answers(jobs[name])
        except CliptuneError as error:
            return Section(QUESTION, f"Not asked: {error}")
    runs = study.shared_answers(jobs)
    own = runs.pop(study.method)
    names, curve = list(runs), list(runs.values())
    shots, hits = [0, *shots], np.stack([one.hits for one in curve])
    worth = bootstrap(
        lambda some: labels_worth(own.hits[some].mean(), shots, hits[:, some].mean(1)),
        len(own.rows),
    )

    over = f"Gain over {study.method}"
    rows: dict[str, dict] = {
        name: {"Accuracy (%)": one.accuracy, over: Comparison(own, one).gain.points}
        for name, one in runs.items()
    }
    rows[study.method] = {"Accuracy (%)": own.accuracy, "Worth, in labels a class": worth}
    if not Comparison(curve[0], own).changed.any():
        finding = f"{study.method} is worth no label: it changes none of {len(own.rows):,} answers."
    elif worth.low >= shots[-1]:
        finding = f"{study.method} is worth {shots[-1]} labels a class or more."
    elif worth.low > 0:
        finding = f"{study.method} is worth {worth:.1f} labels a class."
    elif worth.high == 0:
        finding = f"{study.method} is worth no label: it is no better than zero-shot."
    else:
        finding = f"Whether {study.method} is worth any label, cannot tell: {worth:.1f} a class."
    finding += " " + Comparison(own, curve[-1]).in_words(f"Fitting to {names[-1]}", study.method)
    table = named_rows(
        f"The choice of cliptune fit, from one draw of the labels, on {len(own.rows):,} images",
        rows,
    )
    return Section(QUESTION, finding, [table], [_chart(study, shots, curve, own)])


def labels_worth(accuracy: float, shots: list[int], curve: np.ndarray) -> float:
    """Where the curve first reaches `accuracy`, between its points; its end, if it never does."""
    if not (reached := np.flatnonzero(curve >= accuracy)).size:
        return shots[-1]
    if (at := int(reached[0])) == 0:
        return 0
    return float(np.interp(accuracy, curve[at - 1 : at + 1], shots[at - 1 : at + 1]))


def _chart(study: Study, shots: list[int], curve: list[Answers], own: Answers) -> Chart:
    figure, axes = new_chart(xlabel="labels a class", ylabel="accuracy (%)")
    places, estimates = [math.log2(1 + count) for count in shots], [one.accuracy for one in curve]
    axes.errorbar(
        places,
        [one.value for one in estimates],
        error_bars(estimates),
        fmt="o-",
        color=GAIN_COLOUR,
        label="with labels",
    )
    axes.axhline(own.accuracy.value, color=LOSS_COLOUR, label=study.method)
    axes.set_xticks(places, map(str, shots))
    axes.legend(frameon=False, loc="upper left")
    return Chart("labels", "The bars are each accuracy's own 95% interval.", figure)
