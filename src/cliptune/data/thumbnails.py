"""Thumbnails, which tell copies where features cannot.

An encoder enlarges a small picture, and sees its compression as clearly as its content. And it
finds two photographs of oranges as alike as one and its copy.
"""

import os
from collections.abc import Callable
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
        matchers = {
            keeps: _matcher(_detail(first, keeps, COMPARED_SIDE)) for keeps in (False, True)
        }
        return any(
            best_match(_detail(second, keeps_shape, zoom * COMPARED_SIDE)) > MIN_CORRELATION
            for zoom in sorted(ZOOMS, key=lambda zoom: abs(np.log(zoom)))
            for keeps_shape, best_match in matchers.items()
        )
    return False


def _matcher(whole: Tensor) -> Callable[[Tensor], float]:
    """Gives the highest correlation of another picture's middle with any part of this one."""
    half, spectrum = COMPARED_SIDE // 3, torch.fft.rfft2(whole)
    energies = F.avg_pool2d(whole[None] ** 2, 2 * half, 1, divisor_override=1)

    def best_match(other: Tensor) -> float:
        top, left = (side // 2 - half for side in other.shape)
        middle = other[top : top + 2 * half, left : left + 2 * half]
        turned = torch.stack([one.rot90(turns) for one in (middle, middle.T) for turns in range(4)])
        products = torch.fft.irfft2(
            spectrum * torch.fft.rfft2(turned, whole.shape).conj(), whole.shape
        )
        inside = products[:, : energies.shape[1], : energies.shape[2]]
        return float((inside / (energies * (middle**2).sum()).sqrt().clamp(min=1)).max())

    return best_match


def _detail(grey: Image.Image, keeps_shape: bool, side: float) -> Tensor:
    """[H, W] from -1 to 1. Edges are capped, as two apples share an outline but not their spots."""
    shape = (min(own / min(grey.size), 3) if keeps_shape else 1 for own in grey.size)
    width, height = (round(side * share) for share in shape)
    small = torch.from_numpy(
        np.array(grey.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))
    )
    return (small - F.avg_pool2d(small[None], 5, 1, 2, count_include_pad=False)[0]).tanh()
