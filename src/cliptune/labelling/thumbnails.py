"""Pictures as the browser gets them."""

import io
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from statistics import median

from PIL import Image

from cliptune.data import UnreadableImage, read_image
from cliptune.data.decoding.scale import Scale

SIDES = {"tile": 400, "stage": 900, "large": 2000}
TALLEST, WIDEST = 0.7, 1.6  # Of a tile, as width over height.


def thumbnail(picture: Path, side: int, scale: Scale) -> bytes:
    """A new JPEG, so that neither the file's own bytes nor its tags reach the browser."""
    image = read_image(picture, reduced_to=side, scale=scale)
    image.thumbnail((side, side))
    return as_jpeg(image)


def as_jpeg(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


@lru_cache(1)
def tile_shape(sample: tuple[Path, ...]) -> float:
    """The width over the height of a tile that most of these pictures fill."""
    shapes = []
    for picture in sample:
        with suppress(UnreadableImage):
            width, height = read_image(picture, reduced_to=SIDES["tile"]).size
            shapes.append(width / height)
    return min(max(median(shapes or [1.0]), TALLEST), WIDEST)
