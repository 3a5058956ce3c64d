"""AugMix (Hendrycks et al.) at the strength that TPT uses. torchvision's has other magnitudes."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from cliptune.backbone.preprocessing import as_pixels

CHAINS = 3
MAX_CHAIN_DEPTH = 3
STRENGTH = (0.01, 0.1)
OPERATIONS = (
    *("autocontrast", "equalize", "posterize", "rotate", "solarize"),
    *("shear_x", "shear_y", "translate_x", "translate_y"),
)
LEVELS = np.arange(256)

Colour = tuple[int, int, int]
BLACK = (0, 0, 0)


@dataclass(frozen=True)
class Operation:
    name: str
    strength: float  # Its sign is the direction of a geometric operation.

    def table(self) -> np.ndarray:
        """[256]: what each level becomes, if that does not depend on the picture."""
        if self.name == "posterize":
            return LEVELS & 0xF0
        if self.name == "solarize":
            return np.where(LEVELS < 256 - int(256 * abs(self.strength)), LEVELS, 255 - LEVELS)
        return LEVELS

    def matrix(self, width: int, height: int) -> tuple[float, ...]:
        """Pillow's affine coefficients, from a place in the output to one in the input."""
        match self.name:
            case "rotate":
                angle, x, y = math.radians(int(30 * self.strength)), width / 2, height / 2
                cos, sin = math.cos(angle), math.sin(angle)
                return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
            case "shear_x":
                return 1, 0.3 * self.strength, 0, 0, 1, 0
            case "shear_y":
                return 1, 0, 0, 0.3 * self.strength, 1, 0
            case "translate_x":
                return 1, 0, int(self.strength * width / 3), 0, 1, 0
            case "translate_y":
                return 1, 0, 0, 0, 1, int(self.strength * height / 3)
        return 1, 0, 0, 0, 1, 0

    def __call__(self, image: Image.Image, fill: Colour = BLACK) -> Image.Image:
        """`fill` goes where a geometric operation uncovers the frame."""
        if self.name == "autocontrast":
            return ImageOps.autocontrast(image)
        if self.name == "equalize":
            return ImageOps.equalize(image)
        if self.name in ("posterize", "solarize"):
            return image.point(self.table().tolist() * 3)
        # A shift by whole pixels has nothing to interpolate.
        whole = self.name.startswith("translate")
        sampling = Image.Resampling.NEAREST if whole else Image.Resampling.BILINEAR
        return image.transform(
            image.size, Image.Transform.AFFINE, self.matrix(*image.size), sampling, fillcolor=fill
        )


@dataclass(frozen=True)
class Mix:
    """A weighted sum of the picture after each of some chains of operations."""

    unchanged_share: float
    chains: list[tuple[float, list[Operation]]]

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Mix":
        def operation() -> Operation:
            name = OPERATIONS[rng.integers(len(OPERATIONS))]
            return Operation(name, (-1 if rng.random() < 0.5 else 1) * rng.uniform(*STRENGTH))

        weights, unchanged = rng.dirichlet([1.0] * CHAINS), rng.beta(1.0, 1.0)
        chains = []
        for weight in weights:
            depth = rng.integers(MAX_CHAIN_DEPTH) + 1
            chains.append(((1 - unchanged) * weight, [operation() for _ in range(depth)]))
        return cls(unchanged, chains)

    def __call__(self, image: Image.Image, fill: Colour = BLACK) -> Tensor:
        """-> float [3, H, W] from 0 to 255."""
        mixed = self.unchanged_share * as_pixels(image)
        for weight, operations in self.chains:
            changed = image
            for operation in operations:
                changed = operation(changed, fill)
            mixed.add_(as_pixels(changed), alpha=weight)
        return mixed
