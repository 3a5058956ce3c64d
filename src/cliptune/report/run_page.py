"""One run as a page: where it errs, on which pictures, and how good its confidence is."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cliptune.grouping import grouped

from .canvas import GAIN_COLOUR, draw_reliability, new_chart, users_text
from .heat_map import HeatMap
from .metrics import accuracy_interval, calibration
from .page import figure_url, picture_url, render_page
from .runs import LABELLING, PredictionRow

# The page stays a few megabytes, however many classes and pictures there are.
MAX_GROUPS, PICTURES_A_GROUP, MAX_SUSPECTS, MAX_NAMES = 20, 7, 56, 20
MAX_CLASSES_LISTED, MAX_IN_MATRIX = 200, 20
MAX_MAPS, MAP_PIXELS = 6, 320  # Each takes a pass through the encoders, which no cache can spare.
SURE_ENOUGH_TO_SUSPECT = 0.8
FONT_SIZE = 10

Rows = Sequence[PredictionRow]


@users_text(FONT_SIZE)
def run_page(
    results: dict[str, Any],
    rows: Rows,
    read: Callable[[str], Image.Image | None],
    maps: Callable[[Rows], Iterable[tuple[PredictionRow, HeatMap]]],
) -> str:
    """`read` gives the picture of a row's path, or None if it is gone."""
    thumbnail = cache(lambda path: picture_url(image) if (image := read(path)) else "")
    surest_first = sorted(rows, key=lambda row: -row.confidence)
    common: dict[str, Any] = {"results": results, "thumbnail": thumbnail, "shown": PICTURES_A_GROUP}
    priced = [one for one in results.get("thresholds", ()) if one.get("curve")][:MAX_GROUPS]
    common["prices"] = [(one["label"], figure_url(_price(one))) for one in priced]
    errors = [row for row in surest_first if row.prediction != row.label]
    # A fit has judged its labels before any prior or threshold.
    doubts = [PredictionRow(**one) for one in results["doubts"]] if "doubts" in results else errors
    # The labelling page's Review shows them all, and so does its report.
    least = 0 if results.get("fit") == LABELLING else SURE_ENOUGH_TO_SUSPECT
    suspects = [row for row in doubts if row.confidence >= least]
    common |= {"suspects": suspects[:MAX_SUSPECTS], "all_suspects": len(suspects), "least": least}
    labelled = (one["class"] for one in results.get("examples", ()) if one["split"] == "train")
    common["label_counts"] = Counter(labelled).most_common()
    if "accuracy" not in results:  # A classifier that was fitted without an estimate.
        answers = _largest(surest_first, lambda row: row.prediction)
        return render_page("unlabelled.html", **common, answers=answers, most=MAX_GROUPS)

    hits = np.array([row.prediction == row.label for row in surest_first])
    confidences = np.array([row.confidence for row in surest_first])
    confusions = _largest(errors, lambda row: (row.label, row.prediction))[:MAX_GROUPS]
    in_turn = (row for row in chain(*zip_longest(*confusions)) if row and thumbnail(row.path))
    mapped = maps(list(islice(in_turn, MAX_MAPS)))
    return render_page(
        "run.html",
        **common,
        errors=len(errors),
        confusions=confusions,
        maps=[(row, one.shows, picture_url(one.draw(), MAP_PIXELS)) for row, one in mapped],
        by_class=_by_class(results, rows),
        matrix=_confusion_matrix(rows),
        has_label_sets=(has_label_sets := "mean_average_precision" in results),
        worst=[] if has_label_sets else _worst_classes(results, errors),
        reliability=figure_url(_reliability(hits, confidences)),
        coverage=figure_url(_coverage(hits)),
        thresholds=_thresholds(hits, confidences),
    )


def _largest(rows: Rows, key: Callable[[PredictionRow], Any]) -> list[list[PredictionRow]]:
    return sorted(grouped(rows, key).values(), key=lambda group: -len(group))


def _by_class(results: dict[str, Any], rows: Rows) -> list[dict[str, Any]]:
    """What precision and recall are made of. Of very many classes, those with the most errors."""
    answered = Counter(row.prediction for row in rows)
    scores = [{"answered": answered[one["label"]]} | one for one in results["per_class"]]
    scores.sort(key=lambda one: 2 * one["correct"] - one["total"] - one["answered"])
    return sorted(scores[:MAX_CLASSES_LISTED], key=lambda one: one["label"])


def _confusion_matrix(rows: Rows) -> dict[str, Any]:
    """Of many classes, those that have a part in the most errors."""
    counts = Counter((row.label, row.prediction) for row in rows)
    names = {row.prediction: row.prediction_name for row in rows}
    names |= {row.label: row.label_name for row in rows}
    errors = Counter(
        one for row in rows if row.label != row.prediction for one in (row.label, row.prediction)
    )
    shown = sorted(sorted(names, key=lambda label: -errors[label])[:MAX_IN_MATRIX])
    totals = Counter(row.label for row in rows)
    lines = [(names[true], [counts[true, one] for one in shown], totals[true]) for true in shown]
    return {"lines": lines, "classes": len(names)}


def _worst_classes(results: dict[str, Any], errors: Rows) -> list[dict[str, Any]]:
    """By the names alone where `fit` measured that, and else by the run's own answers."""
    by_label, names = grouped(errors, lambda row: row.label), results.get("names")
    classes = []
    for score in results["per_class"]:
        right = score.get("zero_shot_correct", score["correct"])
        if right == score["total"]:
            continue
        if (rival := score.get("zero_shot_rival")) is None:
            (first, *_), *_ = _largest(by_label[score["label"]], lambda row: row.prediction)
            taken_for = first.prediction, first.prediction_name
        else:
            taken_for = rival, results["labels"][rival]
        words = names[score["label"]] if names else [score["name"]]
        classes.append(score | {"right": right, "words": words, "taken_for": taken_for})
    # By the interval's upper end, so that one picture of one does not outrank twenty of twenty.
    return sorted(classes, key=lambda one: accuracy_interval(one["right"], one["total"])[1])[
        :MAX_NAMES
    ]


def _thresholds(hits: np.ndarray, confidences: np.ndarray) -> list[tuple[float, float, float]]:
    """A least probability, the share of pictures that reach it, and their accuracy."""
    kept = {least: hits[confidences >= least] for least in (0, 0.5, 0.8, 0.9, 0.95, 0.99)}
    return [(least, len(own) / len(hits), own.mean()) for least, own in kept.items() if len(own)]


def _reliability(hits: np.ndarray, confidences: np.ndarray) -> Figure:
    figure, axes = new_chart(4.4, 3.6)
    draw_reliability(axes, calibration(hits, confidences), GAIN_COLOUR)
    return figure


def _price(threshold: dict[str, Any]) -> Figure:
    figure, axes = new_chart(4.4, 3.6, ylabel="recall (%)")
    axes.step(*zip((0, 0), *threshold["curve"], strict=True), GAIN_COLOUR, where="post")
    axes.plot(threshold["false_alarms"], threshold["recall"], "ko", clip_on=False)
    axes.set(xlabel="false alarms (% of the other pictures)", xlim=(-1, 100), ylim=(0, 101))
    return figure


def _coverage(hits: np.ndarray) -> Figure:
    """`hits` are in order of confidence."""
    answered = np.unique(np.linspace(1, len(hits), 500).round().astype(int))
    figure, axes = new_chart(4.4, 3.6, ylabel="accuracy (%)")
    axes.plot(100 * answered / len(hits), 100 * hits.cumsum()[answered - 1] / answered, GAIN_COLOUR)
    axes.set(xlabel="pictures answered, surest first (%)", xlim=(0, 100), ylim=(None, 101))
    return figure
