"""The crops that training and test-time tuning draw. Each takes its own random generator."""

import math

import numpy as np
from PIL import Image, ImageOps

Box = tuple[int, int, int, int]  # top, left, height, width

AREA = (0.08, 1.0)
ASPECT = (3 / 4, 4 / 3)
ATTEMPTS = 10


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
