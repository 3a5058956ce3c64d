"""ImageNet-C's corruptions (https://arxiv.org/abs/1903.12261), as a shift of any dataset."""

import re
import threading
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from cliptune.data.base import DatasetBase
from cliptune.data.pictures import image_digest
from cliptune.errors import CliptuneError, unknown_name

from .altered import altered, replace_split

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
# By severity, in pixels: the field's strength, its smoothness, and how far an affine map moves
# three points. ImageNet-C scales these by 244.
ELASTIC = 244 * np.array(
    [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)]
)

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
        if self.kind == "elastic_transform":  # The library's is another distortion.
            return Image.fromarray(elastic(pixels, self.severity, np.random.RandomState(seed)))
        own_seed = {"seed": seed} if self.kind in _TAKE_A_SEED else {}
        with _GLOBAL_GENERATOR:
            before = np.random.get_state()
            np.random.seed(seed)
            try:
                return Image.fromarray(corrupt(pixels, self.severity, self.kind, **own_seed))
            finally:
                np.random.set_state(before)


def elastic(pixels: np.ndarray, severity: int, rng: np.random.RandomState) -> np.ndarray:
    """uint8 [H, W, 3] under a random affine map, and then a smooth random field of shifts."""
    from scipy.ndimage import gaussian_filter, map_coordinates

    (strength, smoothness, reach), shape = ELASTIC[severity - 1], pixels.shape[:2]
    grid = np.indices(shape)  # All places are a row and a column.
    points = np.array(shape) // 2 + min(shape) // 3 * np.array([(1, 1), (-1, 1), (-1, -1)])
    moved = points + rng.uniform(-reach, reach, (3, 2))[:, ::-1]
    backwards = np.linalg.solve(np.c_[moved, np.ones(3)], points)
    sources = np.tensordot(backwards[:2].T, grid, 1) + backwards[2, :, None, None]
    noise = rng.uniform(-1, 1, (2, *shape))[::-1]
    shifts = strength * gaussian_filter(noise, (0, smoothness, smoothness), truncate=3)
    bands = list(np.moveaxis(pixels, 2, 0).astype(float))
    for places, edge in ((sources, "mirror"), (grid + shifts, "reflect")):
        bands = [map_coordinates(band, places, order=1, mode=edge) for band in bands]
    return np.stack(bands, 2).round().astype(np.uint8)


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
