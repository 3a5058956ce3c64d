"""What every figure shares. They are drawn without pyplot, so they need no display."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from cliptune.errors import CliptuneError, some_of
from cliptune.files import Replaces, write_atomically

from .metrics import Calibration

logger = logging.getLogger(__name__)

GAIN_COLOUR, LOSS_COLOUR = "#2166ac", "#b2182b"
MARK = "Drawn by cliptune"
FILE_TYPES = ("png", "jpg", "jpeg", "pdf", "svg")
# Matplotlib's own font has no Chinese, Japanese or Korean. These come with Linux, macOS or Windows.
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)


@contextmanager
def users_text(size: int) -> Iterator[None]:
    """Draws names as they are written. Letters that no font has get one warning in all."""
    installed = set(font_manager.get_font_names())
    fallbacks = [font for font in FALLBACK_FONTS if font in installed]
    style: dict[Any, Any] = {
        "text.parse_math": False,  # Or a name with two dollar signs is typeset as mathematics.
        "font.size": size,
        "font.family": [*matplotlib.rcParams["font.family"], *fallbacks],
    }
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield
    missing = []
    for warning in caught:
        if glyph := re.match(r"Glyph (\d+)", str(warning.message)):
            missing.append(chr(int(glyph[1])))
        else:
            logger.warning("%s", warning.message)
    if missing:
        logger.warning(
            "The plot's fonts lack %s, which show as boxes. Name a font that has them as "
            "font.family in your matplotlibrc.",
            some_of(sorted(set(missing))),
        )


def new_chart(width: float = 6.4, height: float = 3.4, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.add_subplot(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def draw_reliability(axes: Axes, bins: Calibration, colour: str, label: str = "") -> None:
    """A dot's area is its bin's share of the images: the jagged parts hold few."""
    if not axes.lines:
        axes.plot([0, 100], [0, 100], color="grey", linestyle=":")
        axes.set(xlabel="confidence (%)", ylabel="accuracy (%)")
    x, y = 100 * bins.confidence, 100 * bins.accuracy
    axes.plot(x, y, color=colour, linewidth=1, label=label)
    axes.scatter(x, y, s=10 + 300 * bins.share, color=colour, alpha=0.7)


def file_type(path: Path) -> str:
    if (ending := path.suffix.lower().removeprefix(".") or "png") not in FILE_TYPES:
        raise CliptuneError(f"{path} should end in one of: {', '.join(FILE_TYPES)}.")
    return ending


def encoded(figure: Figure, ending: str, **settings: Any) -> bytes:
    if ending in ("jpg", "jpeg"):
        settings["pil_kwargs"] = {"comment": MARK}
    else:
        settings["metadata"] = {"Creator": MARK} | ({"Date": None} if ending == "svg" else {})
    figure.savefig(content := io.BytesIO(), format=ending, **settings)
    return content.getvalue()


def is_our_figure(path: Path) -> bool:
    """Earlier releases left no mark. Their PNGs have 90 or 120 dpi, and Matplotlib's have 100."""
    content = path.read_bytes()
    if MARK.encode() in content:
        return True
    with suppress(OSError), Image.open(path) as image:
        dpi = round(image.info.get("dpi", [0])[0])
        return "Matplotlib" in image.info.get("Software", "") and dpi in (90, 120)
    return False


def save(
    figure: Figure,
    path: Path,
    dpi: int = 120,
    cropped: bool = True,
    replaces: Replaces = is_our_figure,
) -> Path:
    content = encoded(figure, file_type(path), dpi=dpi, bbox_inches="tight" if cropped else None)
    write_atomically(path, content, replaces=replaces)
    return path
