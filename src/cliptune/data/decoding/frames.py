"""Files of several pages: which are the bands of one picture, and which frame to show."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import tifffile
from PIL import Image

MAX_BANDS = 16  # Where a file does not say that they are bands.
MAX_FRAMES_COMPARED = 16
# The other formats keep previews and depth maps in their further frames.
FORMATS_WITH_FRAMES = {"AVIF", "GIF", "PNG", "TIFF", "WEBP"}

Frame = TypeVar("Frame")


def telling_frame(frames: Sequence[Frame], values_of: Callable[[Frame], np.ndarray]) -> Frame:
    """The first that has half the contrast of any, as films and stacks often start blank."""
    if len(frames) == 1:
        return frames[0]
    some, contrasts = frames[:: math.ceil(len(frames) / MAX_FRAMES_COMPARED)], []
    with suppress(OSError, ValueError, RuntimeError, EOFError):  # A film that was cut short.
        for frame in some:
            values = np.nan_to_num(values_of(frame).astype(np.float32), posinf=0, neginf=0)
            contrasts.append(values.std((0, 1)).max())
    return next(
        (some[at] for at, own in enumerate(contrasts) if 2 * own >= max(contrasts)), some[0]
    )


def has_frames(image: Image.Image) -> bool:
    return image.format in FORMATS_WITH_FRAMES and getattr(image, "is_animated", False)


def seek_telling_frame(image: Any) -> None:
    size = image.size

    def values_of(frame: int) -> np.ndarray:
        image.seek(frame)
        if image.size != size:  # A preview, or a slide's label.
            return np.zeros((1, 1))
        return np.asarray(image.convert("RGBA").convert("La"))

    frames = 1
    with suppress(OSError, ValueError, TypeError, IndexError):  # Counting reads every header.
        frames = image.n_frames
    image.seek(telling_frame(range(frames), values_of))


def pages_by_frame(tiff: tifffile.TiffFile) -> tuple[list[list[Any]], bool]:
    """Each frame's page, or its page for each band; and whether the file calls those channels."""
    first = tiff.pages.first
    if not tiff.pages.is_multipage:
        return [[first]], False
    series = tiff.series[0]
    shape = series.shape[: -first.ndim]
    pages: list[Any] = [page for page in series if page is not None]
    if len(pages) == 1 or len(pages) != math.prod(shape):  # Each was appended by itself.
        pages = [page for page in tiff.pages if page.shape == first.shape]
        axes, shape = "I", (len(pages),)
    else:
        axes = series.axes[: len(shape)]
    # Q is an array's axis with no name. Plain pages, I, are a document's if they have 8 bits.
    is_unnamed = axes == "Q" or (axes == "I" and np.max(first.bitspersample) > 8)
    axis = 0 if is_unnamed and len(pages) <= MAX_BANDS else axes.find("C")
    if axis < 0 or first.samplesperpixel > 1:
        return [[page] for page in pages], False
    grid = np.moveaxis(np.arange(len(pages)).reshape(shape), axis, -1).reshape(-1, shape[axis])
    return [[pages[at] for at in frame] for frame in grid], "C" in axes
