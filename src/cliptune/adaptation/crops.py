"""The crops that training and test-time tuning draw. Each takes its own random generator."""

import math

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from cliptune.backbone import Preprocess

Box = tuple[int, int, int, int]  # top, left, height, width

AREA = (0.08, 1.0)
ASPECT = (3 / 4, 4 / 3)
ATTEMPTS = 10
LONGEST_ASPECT = 100


def as_pixels(image: Image.Image) -> Tensor:
    """-> uint8 [3, H, W]."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def centre_pixels(image: Image.Image, preprocess: Preprocess) -> Tensor:
    """The test transform: uint8 [3, H, W]."""
    longest = LONGEST_ASPECT * min(image.size)
    if max(image.size) > longest:  # Resizing all of a thin strip would take gigabytes.
        image = F.center_crop(image, [min(image.height, longest), min(image.width, longest)])
    return as_pixels(preprocess.centre_view(image))


def random_box(
    rng: np.random.Generator, height: int, width: int, area: tuple[float, float] = AREA
) -> Box:
    """As torchvision's RandomResizedCrop, which can only draw from the global generator."""
    for _ in range(ATTEMPTS):
        pixels = height * width * rng.uniform(*area)
        aspect = math.exp(rng.uniform(math.log(ASPECT[0]), math.log(ASPECT[1])))
        box_width, box_height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < box_width <= width and 0 < box_height <= height:
            top = int(rng.integers(height - box_height + 1))
            return top, int(rng.integers(width - box_width + 1)), box_height, box_width
    box_height = min(height, round(width / ASPECT[0]))
    box_width = min(width, round(height * ASPECT[1]))
    return (height - box_height) // 2, (width - box_width) // 2, box_height, box_width


def resized_crop(
    image: Image.Image, box: Box, size: tuple[int, int], interpolation: str, flip: bool = False
) -> Image.Image:
    top, left, height, width = box
    crop = image.crop((left, top, left + width, top + height))
    resized = crop.resize(size[::-1], Image.Resampling[interpolation.upper()])
    return ImageOps.mirror(resized) if flip else resized
