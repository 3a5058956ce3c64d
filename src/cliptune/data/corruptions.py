"""ImageNet-C's corruptions (https://arxiv.org/abs/1903.12261), as a shift of any dataset."""

import re
import threading
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from cliptune.errors import CliptuneError, unknown_name

from .altered import altered, replace_split
from .base import DatasetBase
from .pictures import image_digest

BENCHMARK_KINDS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
VALIDATION_KINDS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
KINDS = (*BENCHMARK_KINDS, *VALIDATION_KINDS)
SHORTER_SIDE = 224  # The severities are in pixels of a picture of this size.
LONGEST_SIDE = 8 * SHORTER_SIDE

_TAKE_A_SEED = ("impulse_noise", "glass_blur")  # The others draw from NumPy's global generator.
_GLOBAL_GENERATOR = threading.Lock()


@dataclass(frozen=True)
class Corruption:
    """What it does to a picture depends on the seed and that picture's pixels alone."""

    kind: str
    severity: int
    seed: int

    @classmethod
    def named(cls, name: str, seed: int) -> Self:
        if not (parts := re.fullmatch(r"(\w+)-([1-5])", name)):
            raise CliptuneError(
                f"DATASET.CORRUPTION is {name!r}. Give a kind and a severity from 1 to 5, such as "
                "gaussian_noise-5."
            )
        if parts[1] not in KINDS:
            raise unknown_name("corruption", parts[1], KINDS)
        return cls(parts[1], int(parts[2]), seed)

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.severity}"

    def __call__(self, image: Image.Image) -> Image.Image:
        from imagecorruptions import corrupt

        draw = np.random.default_rng([self.seed, int(image_digest(image), 16)])
        seed, factor = int(draw.integers(2**31)), SHORTER_SIDE / min(image.size)
        width, height = (min(round(factor * side), LONGEST_SIDE) for side in image.size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        own_seed = {"seed": seed} if self.kind in _TAKE_A_SEED else {}
        with _GLOBAL_GENERATOR:
            before = np.random.get_state()
            np.random.seed(seed)
            try:
                return Image.fromarray(corrupt(pixels, self.severity, self.kind, **own_seed))
            finally:
                np.random.set_state(before)


def corrupt_split(dataset: DatasetBase, split: str, name: str) -> None:
    """The pictures that a method trains on stay clean."""
    corruption = Corruption.named(name, dataset.seed)
    try:
        import imagecorruptions  # noqa: F401
    except ImportError as error:
        raise CliptuneError(
            f"DATASET.CORRUPTION needs a library that could not be imported ({error}). Run "
            "pip install 'cliptune[corruptions]'. On a Linux server it also needs the system's "
            "libgl1 and libglib2.0-0."
        ) from error
    replace_split(dataset, split, [altered(one, corruption) for one in getattr(dataset, split)])
    dataset.note(f"The images that were tested have the corruption {name}.")
