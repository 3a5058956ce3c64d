"""Draws the docs' two figures, from what `cliptune study` and measure_approximate.py wrote.

python scripts/draw_figures.py output/study/study.csv approximate.csv
"""

import csv
import sys
from pathlib import Path

from matplotlib.figure import Figure

from cliptune.grouping import grouped
from cliptune.report.canvas import GAIN_COLOUR, LOSS_COLOUR, new_chart, save

Rows = list[dict[str, str]]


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


if __name__ == "__main__":
    study, measured = (list(csv.DictReader(Path(f).read_text().splitlines())) for f in sys.argv[1:])
    docs = Path(__file__).parents[1] / "docs"
    save(accuracy_against_cost(study), docs / "accuracy-and-cost.png")
    save(speed_against_agreement(measured), docs / "approximate.png")
