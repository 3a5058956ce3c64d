"""The views of a test image. View i depends only on the seed, the image's pixels and i."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import Preprocess
from cliptune.backbone.image_model import as_pixels, centre_pixels
from cliptune.features.encoders import image_digest

from .augmix import BLACK, Colour, Mix
from .crops import Box, random_box, resized_crop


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

    def draws(self, image: Image.Image, digest: str = "", first: int = 1) -> list[Draw]:
        """Those of view `first` onwards. Give the `image_digest` if you have it."""
        content = int(digest or image_digest(image), 16) if self.count > 1 else 0
        return [
            Draw(
                box=random_box(rng, image.height, image.width),
                flip=rng.random() < 0.5,
                mix=Mix.draw(rng) if self.augmix else None,
            )
            for rng in (
                np.random.default_rng([self.seed, content, i]) for i in range(first, self.count)
            )
        ]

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
