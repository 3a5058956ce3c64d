"""Pixels tell a copy from another photograph of the same kind."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from cliptune.data.thumbnails import are_copies


def apple(seed):
    """They all have one outline and one colour, and their own spots."""
    spots = np.random.default_rng(seed).integers(90, 130, size=(30, 40), dtype=np.uint8)
    outline = Image.new("L", (240, 180))
    ImageDraw.Draw(outline).ellipse((50, 20, 190, 160), fill=255)
    skin = Image.fromarray(spots).resize(outline.size, Image.Resampling.BICUBIC)
    return Image.composite(skin, Image.new("L", outline.size, 255), outline)


@pytest.mark.parametrize(
    "change",
    [
        ImageOps.mirror,
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
        lambda image: image.resize((128, 128)),
        lambda image: image.crop((40, 0, 240, 165)),
        lambda image: ImageOps.fit(image, (150, 150)),
        lambda image: image.point(lambda value: value // 2),
    ],
)
def test_a_changed_copy_is_told_from_another_photograph(change):
    change(apple(0)).save(copy := io.BytesIO(), "JPEG", quality=70)
    assert are_copies(apple(0), copy.getvalue()) and are_copies(copy.getvalue(), apple(0))
    assert not are_copies(apple(1), copy.getvalue())
