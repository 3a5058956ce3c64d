"""How every plot treats text, and how it is saved."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from cliptune.errors import CliptuneError
from cliptune.files import write_atomically

from .wording import some_of

logger = logging.getLogger(__name__)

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


def file_type(path: Path) -> str:
    if (ending := path.suffix.lower().removeprefix(".") or "png") not in FILE_TYPES:
        raise CliptuneError(f"{path} should end in one of: {', '.join(FILE_TYPES)}.")
    return ending


def save(figure: Figure, path: Path, dpi: int = 120, cropped: bool = True) -> Path:
    content, bounds = io.BytesIO(), "tight" if cropped else None
    figure.savefig(content, format=file_type(path), dpi=dpi, bbox_inches=bounds)
    write_atomically(path, content.getvalue())
    return path
