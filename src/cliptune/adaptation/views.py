"""The views of a test image. View i depends only on the seed, the image's pixels and i."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from cliptune.backbone.preprocessing import Preprocess, as_pixels, centre_pixels
from cliptune.data.pictures import image_digest

from .augmix import BLACK, Colour, Mix

Box = tuple[int, int, int, int]  # top, left, height, width

AREA = (0.08, 1.0)
ASPECT = (3 / 4, 4 / 3)
ATTEMPTS = 10


def random_box(
    rng: np.random.Generator,
    height: int,
    width: int,
    area: tuple[float, float] = AREA,
    shape: float = 1.0,
) -> Box:
    """As torchvision's RandomResizedCrop, which can only draw from the global generator.

    The box's width over its height is drawn around `shape`.
    """
    narrowest, widest = (shape * bound for bound in ASPECT)
    for _ in range(ATTEMPTS):
        pixels = height * width * rng.uniform(*area)
        aspect = math.exp(rng.uniform(math.log(narrowest), math.log(widest)))
        box_width, box_height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < box_width <= width and 0 < box_height <= height:
            top = int(rng.integers(height - box_height + 1))
            return top, int(rng.integers(width - box_width + 1)), box_height, box_width
    box_height = min(height, round(width / narrowest))
    box_width = min(width, round(height * widest))
    return (height - box_height) // 2, (width - box_width) // 2, box_height, box_width


def resized_crop(
    image: Image.Image, box: Box, size: tuple[int, int], interpolation: str, flip: bool = False
) -> Image.Image:
    top, left, height, width = box
    crop = image.crop((left, top, left + width, top + height))
    resized = crop.resize(size[::-1], Image.Resampling[interpolation.upper()])
    return ImageOps.mirror(resized) if flip else resized


@dataclass(frozen=True)
class Draw:
    """The random choices behind one view."""

    box: Box
    flip: bool
    mix: Mix | None


@dataclass(frozen=True)
class ViewMaker:
    """View 0 is the test transform; the others are random crops, flipped or not, then AugMix."""

    preprocess: Preprocess
    count: int
    augmix: bool
    seed: int
    min_area: float = AREA[0]  # A crop's share of the picture.
    keeps_shape: bool = False  # Whether crops are shaped like the picture, and not like a square.

    @property
    def fingerprint(self) -> str:
        """What decides its views, apart from their number."""
        crops = (self.min_area, self.keeps_shape)
        return f"{self.augmix} {self.seed}" + ("" if crops == (AREA[0], False) else f" {crops}")

    def draws(self, image: Image.Image, digest: str = "", first: int = 1) -> list[Draw]:
        """Those of view `first` onwards. Give the `image_digest` if you have it."""
        content = int(digest or image_digest(image), 16) if self.count > 1 else 0
        area, shape = (self.min_area, 1.0), image.width / image.height if self.keeps_shape else 1.0
        draws = []
        for view in range(first, self.count):
            rng = np.random.default_rng([self.seed, content, view])
            box, flip = random_box(rng, image.height, image.width, area, shape), rng.random() < 0.5
            draws.append(Draw(box, flip, Mix.draw(rng) if self.augmix else None))
        return draws

    def pixels(self, image: Image.Image, fill: Colour = BLACK, digest: str = "") -> Tensor:
        """[count, 3, H, W] from 0 to 255, made with Pillow as in the original."""
        drawn = self._drawn(image, self.draws(image, digest), fill)
        return torch.stack([centre_pixels(image, self.preprocess), *drawn])

    def pixels_from(self, first: int, image: Image.Image, digest: str = "") -> Tensor:
        """`pixels`, less the first few."""
        if first == 0 or type(self) is not ViewMaker:
            return self.pixels(image, digest=digest)[first:]
        return torch.stack(list(self._drawn(image, self.draws(image, digest, first), BLACK)))

    def _drawn(self, image: Image.Image, draws: list[Draw], fill: Colour) -> Iterator[Tensor]:
        for draw in draws:
            crop = resized_crop(image, draw.box, self.preprocess.size, "bilinear", draw.flip)
            yield draw.mix(crop, fill) if draw.mix else as_pixels(crop)

    def boxes(self, image: Image.Image) -> list[Box]:
        """Where each view lies in the image."""
        side = min(image.size)
        centre = ((image.height - side) // 2, (image.width - side) // 2, side, side)
        return [centre, *(draw.box for draw in self.draws(image))]
