"""Against labels? How many labels a class give what the method gives."""

import math
from typing import Any

import numpy as np

from cliptune.errors import CliptuneError
from cliptune.report.drawing import GAIN_COLOUR, LOSS_COLOUR

from .answers import Answers, Difference, bootstrap, on_shared_images
from .plan import ZERO_SHOT, Study
from .section import Chart, Section, Table, error_bars, new_chart

QUESTION = "Against labels?"


def ask(study: Study) -> Section:
    shots = sorted(set(study.shots))
    settings: dict[str, Any] = {"TEMPLATES": [study.template]}
    if study.results["dataset"] == "Folder":  # Its held-out pictures are another list to draw from.
        settings["TEST.MAX_SAMPLES"] = -1
    jobs = [study.job("Auto", {"DATASET.NUM_SHOTS": count, **settings}) for count in shots]
    try:
        few_shot = list(map(study.answers, jobs))
    except CliptuneError as error:
        return Section(QUESTION, f"Not asked: {error}")
    start, own = study.answers(study.zero_shot()), study.answers(study.job(study.method))
    own, *curve = on_shared_images(own, start, *few_shot)
    shots, hits = [0, *shots], np.stack([one.hits for one in curve])
    own_hits = own.hits
    worth = bootstrap(
        lambda some: labels_worth(own_hits[some].mean(), shots, hits[:, some].mean(1)),
        len(own.rows),
    )

    names = [ZERO_SHOT, *(f"{count} label{'s' * (count > 1)} a class" for count in shots[1:])]
    rows: dict[str, dict] = {
        name: {"Accuracy (%)": one.accuracy, f"Gain over {study.method}": Difference(own, one).gain}
        for name, one in zip(names, curve, strict=True)
    }
    rows[study.method] = {"Accuracy (%)": own.accuracy, "Worth, in labels a class": worth}
    if not Difference(curve[0], own).changed.any():
        finding = f"{study.method} is worth no label: it changes none of {len(own.rows):,} answers."
    elif worth.low >= shots[-1]:
        finding = f"{study.method} is worth {shots[-1]} labels a class or more."
    elif worth.low > 0:
        finding = f"{study.method} is worth {worth:.1f} labels a class."
    elif worth.high == 0:
        finding = f"{study.method} is worth no label: it is no better than zero-shot."
    else:
        finding = f"Whether {study.method} is worth any label, cannot tell: {worth:.1f} a class."
    finding += " " + Difference(own, curve[-1]).in_words(f"Fitting to {names[-1]}", study.method)
    table = Table(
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
