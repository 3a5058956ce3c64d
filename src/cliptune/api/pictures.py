"""Pictures as callers hold them: paths, PIL images or arrays."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image
from torch import Tensor
from yacs.config import CfgNode

from cliptune.data import DatasetBase, Datum, read_image, to_rgb
from cliptune.errors import CliptuneError

Picture = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
CHANNELS = (1, 3, 4)


def is_one_picture(given: Any) -> bool:
    if isinstance(given, np.ndarray | Tensor):
        return given.ndim != 4
    return isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)


def listed(given: Any) -> list[Picture]:
    return [given] if is_one_picture(given) else list(given)


def open_picture(picture: Picture) -> Image.Image:
    if isinstance(picture, str | os.PathLike):
        return read_image(Path(picture).expanduser())
    if isinstance(picture, np.ndarray | Tensor):
        picture = _from_array(picture)
    if not isinstance(picture, Image.Image):
        raise CliptuneError(
            f"A {type(picture).__name__} is not a picture. Give a path, a PIL image or an array."
        )
    return to_rgb(picture)


def _from_array(array: np.ndarray | Tensor) -> Image.Image:
    """An array is [H, W, C], a tensor [C, H, W]; the other order is taken where only it fits."""
    channels_first = isinstance(array, Tensor)
    if isinstance(array, Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if (
        array.ndim == 3
        and array.shape[0] in CHANNELS
        and (channels_first or array.shape[2] not in CHANNELS)
    ):
        array = array.transpose(1, 2, 0)
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)):
        raise CliptuneError(
            f"The shape {array.shape} is not a picture's. Give [H, W], [H, W, 3] or [3, H, W]."
        )
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype != np.uint8:
        raise CliptuneError(
            f"The array holds {array.dtype} from {array.min():g} to {array.max():g}. Give RGB as "
            "uint8, or as floats from 0 to 1, and not normalised."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


class PictureDataset(DatasetBase):
    """Class names, and labelled examples if there are any."""

    reads_test_early = False

    def __init__(
        self, cfg: CfgNode, classnames: Sequence[str], examples: Iterable[tuple[Picture, int]] = ()
    ) -> None:
        self._names = list(classnames)
        self._examples = [PictureDatum.of(picture, label) for picture, label in examples]
        super().__init__(cfg, training=True)

    def read_classnames(self) -> list[str]:
        return self._names

    def read_split(self, split: str) -> Sequence[Datum]:
        return self._examples if split == "train" else []

    def read(self, datum: Datum) -> Image.Image:
        return open_picture(cast(PictureDatum, datum).picture)


@dataclass(frozen=True, kw_only=True)
class PictureDatum(Datum):
    picture: Picture

    @classmethod
    def of(cls, picture: Picture, label: int = 0) -> "PictureDatum":
        name = str(picture) if isinstance(picture, str | os.PathLike) else "a picture in memory"
        return cls(name or ".", label, picture=picture)
