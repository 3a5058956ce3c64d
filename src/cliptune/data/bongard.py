"""Bongard-HOI's tasks: six pictures that show a concept, six that do not, and one query of each."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from .base import Datum
from .images import UnreadableImage, read_image

# The boxes were drawn on copies of OpenImages' pictures that are smaller than the released ones.
OPENIMAGES_SCALE = 1.6


@dataclass(frozen=True)
class BongardImage:
    """A file, and the part of it to look at as annotated: (x1, y1, x2, y2), or None for all."""

    path: str
    box: tuple[int, int, int, int] | None


@dataclass(frozen=True)
class BongardTask:
    """The support images of a task. Its queries are not here, so tuning cannot see them."""

    name: str
    positives: tuple[BongardImage, ...]
    negatives: tuple[BongardImage, ...]


@dataclass(frozen=True, kw_only=True)
class BongardQuery(Datum):
    """An image to classify, with label 0 if it shows the task's concept."""

    task: BongardTask
    image: BongardImage


def read_bongard_image(image: BongardImage) -> Image.Image:
    """The RGB picture, cut to its box. Some of the released files are truncated."""
    picture = read_image(image.path, faithful=False, truncated=True)
    if image.box is None:
        return picture
    scale = OPENIMAGES_SCALE if Path(image.path).parent.match("openimages/images") else 1
    left, top, right, bottom = (
        min(max(int(edge * scale), 0), limit)
        for edge, limit in zip(image.box, picture.size * 2, strict=True)
    )
    if left >= right or top >= bottom:
        raise UnreadableImage(
            f"The box {image.box} holds nothing of {image.path}, which is {picture.width} by "
            f"{picture.height}. Use the released image, not a resized copy."
        )
    return picture.crop((left, top, right, bottom))
