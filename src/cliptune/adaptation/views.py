"""The views of a test image. View i depends only on the seed, the image's pixels and i."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import Preprocess

from .augmix import augmix
from .crops import Box, Picture, as_pixels, centre_pixels, random_box, random_flip, resized_crop


def image_digest(image: Image.Image) -> str:
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class ViewMaker:
    """View 0 is the test transform; the others are random crops, flipped or not, then AugMix."""

    preprocess: Preprocess
    count: int
    augmix: bool
    seed: int

    def pixels(self, image: Image.Image, device: torch.device | None = None) -> Tensor:
        """[count, 3, H, W] from 0 to 255. With a device, the random views are made there."""
        views = [centre_pixels(image, self.preprocess).to(device, non_blocking=True)]
        if device is None:
            views += [self._view(image, *draw) for draw in self._draws(image)]
        else:
            source = as_pixels(image).to(device, non_blocking=True)
            views += [self._view(source, *draw) for draw in self._draws(image)]
        return torch.stack(views)

    def boxes(self, image: Image.Image) -> list[Box]:
        """Where each view lies in the image."""
        side = min(image.size)
        centre = ((image.height - side) // 2, (image.width - side) // 2, side, side)
        return [centre, *(box for box, _ in self._draws(image))]

    def _draws(self, image: Image.Image) -> list[tuple[Box, np.random.Generator]]:
        content = int(image_digest(image), 16)
        generators = [np.random.default_rng([self.seed, content, i]) for i in range(1, self.count)]
        return [(random_box(rng, image.height, image.width), rng) for rng in generators]

    def _view(self, picture: Picture, box: Box, rng: np.random.Generator) -> Tensor:
        crop = random_flip(resized_crop(picture, box, self.preprocess.size, "bilinear"), rng)
        return augmix(crop, rng) if self.augmix else as_pixels(crop)
