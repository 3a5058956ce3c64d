"""AugMix (Hendrycks et al.) at the strength that TPT uses. torchvision's has other magnitudes."""

import math

import numpy as np
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

from .crops import Picture, as_pixels

CHAINS = 3
DEEPEST_CHAIN = 3
STRENGTH = (0.01, 0.1)
OPERATIONS = (
    "autocontrast",
    "equalize",
    "posterize",
    "rotate",
    "solarize",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
)


def augmix(picture: Picture, rng: np.random.Generator) -> Tensor:
    """-> float [3, H, W] from 0 to 255."""
    chain_weights = rng.dirichlet([1.0] * CHAINS)
    unchanged_share = rng.beta(1.0, 1.0)
    mixed = unchanged_share * as_pixels(picture)
    for weight in chain_weights:
        changed = picture
        for _ in range(rng.integers(1, DEEPEST_CHAIN + 1)):
            operation = OPERATIONS[rng.integers(len(OPERATIONS))]
            sign = -1 if rng.random() < 0.5 else 1
            changed = apply_operation(changed, operation, sign * rng.uniform(*STRENGTH))
        mixed.add_(as_pixels(changed), alpha=(1 - unchanged_share) * weight)
    return mixed


def apply_operation(picture: Picture, operation: str, strength: float) -> Picture:
    """The sign of `strength` is the direction of a geometric operation."""
    height, width = F.get_size(picture)
    match operation:
        case "autocontrast":
            return F.autocontrast(picture)
        case "equalize":
            return F.equalize(picture)
        case "posterize":
            return F.posterize(picture, 4)
        case "solarize":
            return F.solarize(picture, 256 - int(256 * abs(strength)))
        case "rotate":
            return F.rotate(picture, int(30 * strength), InterpolationMode.BILINEAR)
        # A shift by whole pixels is a crop, which fills with black and interpolates nothing.
        case "translate_x":
            return F.crop(picture, 0, int(strength * width / 3), height, width)
        case "translate_y":
            return F.crop(picture, int(strength * height / 3), 0, height, width)
    degrees = math.degrees(math.atan(0.3 * strength))
    shear = [degrees, 0.0] if operation == "shear_x" else [0.0, degrees]
    return F.affine(picture, 0, [0, 0], 1, shear, InterpolationMode.BILINEAR, center=[0, 0])
