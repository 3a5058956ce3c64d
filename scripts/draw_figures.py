"""Draws a figure of the docs, from the table of `cliptune study` or of a measuring script.

python scripts/draw_figures.py accuracy-and-cost output/study/study.csv
python scripts/draw_figures.py approximate approximate.csv
python scripts/draw_figures.py accuracy-and-labels fit.csv
"""

import csv
import re
import sys
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from cliptune.grouping import grouped
from cliptune.report.canvas import GAIN_COLOUR, LOSS_COLOUR, new_chart, save

Rows = list[dict[str, str]]

TITLES = {"eurosat": "EuroSAT", "coffee": "Coffee symptoms", "trashnet": "TrashNet"}
# The draws of measure_fit.py that a curve joins, its column, and its colour.
CURVES = {
    "suggest, and fit --pool": (
        r"suggested, ([124]) |suggested in rounds, (8|16) ",
        "fit",
        GAIN_COLOUR,
    ),
    "fit, random labels": (r"(\d+) a class$", "fit", "#67a9cf"),
    "logistic probe, random labels": (r"(\d+) a class$", "probe_100", LOSS_COLOUR),
}


def accuracy_against_cost(study: Rows) -> Figure:
    found = {
        (row["question"], row["row"], row["column"]): float(row["value"] or "nan") for row in study
    }
    figure, axes = new_chart(7, 3.6, xlabel="seconds an image, one CPU core", ylabel="accuracy (%)")

    def point(name: str, timed_as: str, question: str, colour: str, text: str) -> None:
        place = found["Cost?", timed_as, "Seconds an image"], found[question, name, "Accuracy (%)"]
        axes.plot(*place, "o", color=colour)
        axes.annotate(text, place, (7, -3), textcoords="offset points", color=colour)

    for name, text in {
        "Zero-shot": "zero-shot",
        "TPT": "TPT, approximate",
        "ViewAverage": "mean of TPT's views",
    }.items():
        point(name, name, "Tuning or ensembling?", LOSS_COLOUR, text)
    for name in ("1 label a class", "4 labels a class", "16 labels a class"):
        point(name, "Zero-shot", "Against labels?", GAIN_COLOUR, f"fit, {name}")
    axes.set(xscale="log", xlim=(0.15, 60))
    axes.xaxis.set_major_formatter("{x:g}")
    return figure


def speed_against_agreement(measured: Rows) -> Figure:
    figure, axes = new_chart(7, 3.6, xlabel="times faster", ylabel="same answer as exact (%)")
    for name, rows in grouped(measured, lambda row: f"{row['method']}, {row['dataset']}").items():
        points = {
            float(row["caution"]): (
                float(row["exact_seconds"]) / float(row["seconds"]),
                100 * int(row["same"]) / int(row["images"]),
            )
            for row in rows
            if row["precision"] == "fp32"
        }
        (line,) = axes.plot(
            *zip(*map(points.__getitem__, sorted(points)), strict=True), ".-", label=name
        )
        axes.plot(*points[1], "*", color=line.get_color(), markersize=14)
    axes.plot([], [], "k*", markersize=11, label="the default")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(frameon=False, loc="lower right")
    return figure


def accuracy_against_labels(measured: Rows) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (dataset, title) in zip(figure.subplots(1, len(TITLES)), TITLES.items(), strict=True):
        draws = grouped(
            [row for row in measured if row["dataset"] == dataset], lambda row: row["draw"]
        )
        for label, (pattern, column, colour) in CURVES.items():
            points = sorted(
                (int(shots[1] or shots[2]), mean(float(row[column]) for row in rows))
                for draw, rows in draws.items()
                if (shots := re.match(pattern, draw))
            )
            axes.plot(*zip(*points, strict=True), ".-", color=colour, label=label)
        zero_shot = float(draws["1 a class"][0]["zero_shot"])
        axes.axhline(zero_shot, color="grey", linestyle=":", label="zero-shot")
        axes.set(title=title, xlabel="labels a class", xscale="log", ylim=(40, 100))
        axes.set_xticks(ticks := [1, 2, 4, 8, 16, 40], list(map(str, ticks)))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("accuracy (%)")
    figure.legend(
        *axes.get_legend_handles_labels(), frameon=False, ncols=4, loc="outside lower center"
    )
    return figure


FIGURES = {
    "accuracy-and-cost": accuracy_against_cost,
    "approximate": speed_against_agreement,
    "accuracy-and-labels": accuracy_against_labels,
}

if __name__ == "__main__":
    name, table = sys.argv[1:]
    rows = list(csv.DictReader(Path(table).read_text().splitlines()))
    save(FIGURES[name](rows), Path(__file__).parents[1] / "docs" / f"{name}.png")
