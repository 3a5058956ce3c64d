"""What `explain` draws: heat maps, or TPT at work on one image."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from .canvas import save, users_text
from .heat_map import HeatMap
from .wording import printable

KEPT, BEFORE = "#d55e00", "#9aa5b1"
MAX_VIEWS_SHOWN = 64
CLASSES_SHOWN = 5
MAX_NAME_LENGTH, LETTERS_ACROSS = 28, 96
PHOTO_PIXELS = 1024
FONT_SIZE = 10


@dataclass(frozen=True)
class Explanation:
    title: str
    image: Image.Image
    views: np.ndarray  # uint8 [N, H, W, 3]
    boxes: Sequence[tuple[int, int, int, int]]  # top, left, height, width of each view
    entropies: np.ndarray  # [N]
    answers: Sequence[int]  # Each view's class.
    kept: Sequence[int]
    classnames: Sequence[str]
    before: np.ndarray  # [C] probabilities
    after: np.ndarray


@users_text(FONT_SIZE)
def write_heat_maps(title: str, maps: Sequence[HeatMap], path: Path) -> None:
    """Beside the plain picture."""
    drawn = [(one.shows[:1].upper() + one.shows[1:], one.draw()) for one in maps]
    panels = [(title, maps[0].picture.resize(drawn[0][1].size)), *drawn]
    figure = Figure(figsize=(5 * len(panels), 5), layout="constrained")
    for axes, (words, image) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(image)
        axes.set_title(textwrap.fill(printable(words), LETTERS_ACROSS // 2, max_lines=3))
        axes.set_axis_off()
    save(figure, path)


@users_text(FONT_SIZE)
def write_explanation(explanation: Explanation, path: Path) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    panels = figure.subplot_mosaic(
        [["photo", "views"], ["classes", "views"]], width_ratios=(2, 3), height_ratios=(3, 2)
    )
    _draw_photo(panels["photo"], explanation)
    _draw_views(panels["views"], explanation)
    _draw_classes(panels["classes"], explanation)
    figure.suptitle(printable(explanation.title), fontweight="bold")
    save(figure, path, dpi=90, cropped=False)


def _draw_photo(axes: Axes, explanation: Explanation) -> None:
    photo = explanation.image.copy()
    photo.thumbnail((PHOTO_PIXELS, PHOTO_PIXELS))
    axes.imshow(photo, extent=(0, explanation.image.width, explanation.image.height, 0))
    for view in explanation.kept:
        top, left, height, width = explanation.boxes[view]
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color=KEPT, linewidth=1.5))
    axes.set_title("Where the kept views lie")
    axes.set_axis_off()


def _draw_views(axes: Axes, explanation: Explanation) -> None:
    order = np.argsort(explanation.entropies, kind="stable")[:MAX_VIEWS_SHOWN]
    columns, side = math.ceil(math.sqrt(len(order))), 0.66
    for place, view in enumerate(order):
        y, x = divmod(place, columns)
        kept = view in explanation.kept
        axes.imshow(explanation.views[view], extent=(x, x + side, y + side, y))
        if kept:
            axes.add_patch(Rectangle((x, y), side, side, fill=False, color=KEPT, linewidth=3))
        name = printable(explanation.classnames[explanation.answers[view]])[
            : LETTERS_ACROSS // columns
        ]
        label = f"{name}\n{explanation.entropies[view]:.2f}"
        colour = KEPT if kept else "black"
        axes.text(x + side / 2, y + side + 0.03, label, ha="center", va="top", size=7, color=colour)
    axes.set(xlim=(-0.1, columns), ylim=(math.ceil(len(order) / columns), -0.1))
    count = len(explanation.entropies)
    axes.set_title(
        f"Views by entropy (nats), lowest first: {len(explanation.kept)} of {count} kept"
    )
    axes.set_axis_off()


def _draw_classes(axes: Axes, explanation: Explanation) -> None:
    before, after = explanation.before, explanation.after
    shown = np.argsort(-np.maximum(before, after), kind="stable")[:CLASSES_SHOWN]
    shown = shown[np.argsort(-after[shown], kind="stable")]
    rows = np.arange(len(shown))
    for offset, values, name, colour in (
        (-0.2, before, "before", BEFORE),
        (0.2, after, "after", KEPT),
    ):
        bars = axes.barh(rows + offset, 100 * values[shown], 0.38, label=name, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=2, size=8)
    axes.set_yticks(rows, [printable(explanation.classnames[c][:MAX_NAME_LENGTH]) for c in shown])
    axes.set(xlim=(0, 110), xlabel="probability (%)", title="Top classes before and after tuning")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
