"""Thumbnails, which tell copies where features cannot.

An encoder enlarges a small picture, and sees its compression as clearly as its content. And it
finds two photographs of oranges as alike as one and its copy.
"""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from .decoding.images import UnreadableImage, naming_failures, open_header
from .pictures import Picture, open_picture

MAX_SIDE, THUMBNAIL_SIDE = 128, 16
COMPARED_SIDE = 64
ZOOMS = np.geomspace(0.7, 1 / 0.7, 25)  # A copy may have lost up to 30% of its width and height.
MIN_CORRELATION = 0.5


def thumbnail_if_small(picture: Picture) -> Tensor | None:
    """Grey, [16, 16]. Of a large file only the header is read."""
    with suppress(UnreadableImage):
        if isinstance(picture, str | os.PathLike):
            with naming_failures(picture), Path(picture).expanduser().open("rb") as file:
                if max(open_header(file).size) > MAX_SIDE:
                    return None
        if max((image := open_picture(picture)).size) <= MAX_SIDE:
            grey = image.convert("F").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
            return torch.from_numpy(np.array(grey))
    return None


def are_copies(one: Picture, other: Picture) -> bool:
    """Whether the detail in the middle of one is in the other, however flipped, scaled or cut."""
    with suppress(UnreadableImage):
        first, second = (
            open_picture(own, reduced_to=4 * COMPARED_SIDE).convert("F") for own in (one, other)
        )
        matches = (
            _best_match(first, second, keeps_shape, zoom)
            for zoom in sorted(ZOOMS, key=lambda zoom: abs(np.log(zoom)))
            for keeps_shape in (False, True)
        )
        return any(match > MIN_CORRELATION for match in matches)
    return False


def _best_match(first: Image.Image, second: Image.Image, keeps_shape: bool, zoom: float) -> float:
    """The highest correlation of the second's middle with any part of the first."""
    whole = _detail(first, keeps_shape, COMPARED_SIDE)
    half = COMPARED_SIDE // 3
    other = _detail(second, keeps_shape, zoom * COMPARED_SIDE)
    top, left = (side // 2 - half for side in other.shape)
    middle = other[top : top + 2 * half, left : left + 2 * half]
    turned = torch.stack([side.rot90(turns) for side in (middle, middle.T) for turns in range(4)])
    products = F.conv2d(whole[None], turned[:, None])
    energies = F.avg_pool2d(whole[None] ** 2, 2 * half, 1, divisor_override=1) * (middle**2).sum()
    return float((products / energies.sqrt().clamp(min=1)).max())


def _detail(grey: Image.Image, keeps_shape: bool, side: float) -> Tensor:
    """[H, W] from -1 to 1. Edges are capped, as two apples share an outline but not their spots."""
    shape = (min(own / min(grey.size), 3) if keeps_shape else 1 for own in grey.size)
    width, height = (round(side * share) for share in shape)
    small = torch.from_numpy(
        np.array(grey.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))
    )
    return (small - F.avg_pool2d(small[None], 5, 1, 2, count_include_pad=False)[0]).tanh()
