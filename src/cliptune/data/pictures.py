"""Pictures as callers hold them: paths, uploads, PIL images or arrays."""

import hashlib
import inspect
import io
import os
from collections.abc import Iterable, Sequence
from heapq import nsmallest
from pathlib import Path
from typing import IO, Any, Generic, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageFile
from torch import Tensor

from cliptune.errors import CliptuneError
from cliptune.files import bytes_digest, content_digest, digest

from .decoding.images import (
    decode_image,
    is_deep,
    naming_failures,
    read_image,
    to_rgb,
)
from .decoding.scale import EACH_ALONE, Scale

FileContent = bytes | bytearray | memoryview
Picture = str | os.PathLike[str] | FileContent | IO[bytes] | Image.Image | np.ndarray | Tensor
CHANNELS = (1, 3, 4)
IN_MEMORY = "<in memory>"

Label = TypeVar("Label", int, str)  # A class's index, or its name until the classes are numbered.


class Item(NamedTuple, Generic[Label]):
    """A picture with a label, several or none. Those of one group are held out together.

    One that `is_picked` was chosen for what it would teach, and so is no fair sample of the rest.
    `guess` is what a classifier said of it before it had a label, less any class that no picture
    has; None if that is not known. One that `is_own_answer` has a label from `predict`'s file that
    nobody has corrected. Where the label only says that it is not normal, `kind` is the one given.
    """

    picture: Picture
    labels: tuple[Label, ...] = ()
    group: str = ""
    is_picked: bool = False
    guess: tuple[Label, ...] | None = None
    is_own_answer: bool = False
    kind: str = ""


def is_one_picture(given: Any) -> bool:
    if isinstance(given, np.ndarray) and given.dtype.kind in "OUT":  # Of paths or other objects.
        return given.ndim == 0
    if isinstance(given, np.ndarray | Tensor):
        return given.ndim != 4
    is_file = isinstance(given, str | os.PathLike | FileContent) or hasattr(given, "read")
    return is_file or not isinstance(given, Iterable)


def listed(given: Any) -> list[Picture]:
    """Pictures that threads can open later, and more than once."""
    pictures = [given] if is_one_picture(given) else given
    # An iterator may give one object again and again, with each frame in turn in it.
    lasting = isinstance(pictures, list | tuple | np.ndarray | Tensor)
    return [_secured(picture, lasting) for picture in pictures]


def name_of(picture: Picture) -> str:
    return str(picture) if isinstance(picture, str | os.PathLike) else "a picture in memory"


def identity_of(picture: Picture) -> str:
    """A digest of its file or of its pixels; its path, if that cannot be read."""
    if isinstance(picture, str | os.PathLike):
        return content_digest(Path(picture).expanduser()) or str(picture)
    if isinstance(picture, FileContent):
        return bytes_digest(picture)
    if isinstance(picture, Image.Image) and is_deep(picture):  # Its scale is not yet known.
        return image_digest(picture)
    return image_digest(open_picture(picture))


def lot_of(picture: Picture) -> str:
    """Its place in a random order that is the same wherever it lies, and whatever lies with it."""
    is_path = isinstance(picture, str | os.PathLike)
    return digest(Path(str(picture)).parts[-2:]) if is_path else identity_of(picture)


def some_items(items: Sequence[Item[int]], most: int) -> list[Item[int]]:
    """A random sample in their own order. It holds each smaller one, so the cache serves all."""
    if len(items) <= most:
        return list(items)
    drawn = nsmallest(most, range(len(items)), lambda at: lot_of(items[at].picture))
    return [items[at] for at in sorted(drawn)]


def image_digest(image: Image.Image) -> str:
    hashed = hashlib.sha256(repr(image.size).encode())
    hashed.update(image.tobytes())
    return hashed.hexdigest()


def open_picture(picture: Picture, scale: Scale = EACH_ALONE, reduced_to: int = 0) -> Image.Image:
    if isinstance(picture, str | os.PathLike):
        return read_image(Path(picture).expanduser(), reduced_to=reduced_to, scale=scale)
    if isinstance(picture, np.ndarray | Tensor):
        picture = _from_array(picture)
    if not isinstance(picture, Image.Image | FileContent):
        raise CliptuneError(
            f"A value of type {type(picture).__name__} is not a picture. Give a path, a file's "
            "bytes, an open file, a PIL image or an array."
        )
    with naming_failures(IN_MEMORY):
        if isinstance(picture, FileContent):
            return decode_image(io.BytesIO(picture), reduced_to=reduced_to, scale=scale)
        if 0 in picture.size:
            raise ValueError("it has no pixels")
        return to_rgb(picture, scale)


def _secured(picture: Any, lasting: bool) -> Picture:
    if isinstance(picture, str | os.PathLike):
        return picture
    if isinstance(picture, FileContent):
        return bytes(picture)
    if hasattr(picture, "read"):
        return _content_of(picture)
    if isinstance(picture, ImageFile.ImageFile):
        if picture.tile and (picture.fp is None or getattr(picture.fp, "closed", False)):
            raise CliptuneError(
                "A PIL image's file was closed before it was read. Call load() while it is open."
            )
        with naming_failures(picture.filename or IN_MEMORY):
            picture.load()  # Pillow reads on first use, which two threads must not do at once.
    if isinstance(picture, Image.Image) and is_deep(picture):  # Its scale is not yet known.
        return picture if lasting else picture.copy()
    return picture if lasting else open_picture(picture)


def _content_of(file: Any) -> bytes:
    """From its start, as Pillow reads it: a buffer that was just written stands at its end."""
    if isinstance(file, io.TextIOBase) or inspect.iscoroutinefunction(file.read):
        raise CliptuneError(
            "An open file must give bytes. Open it with 'rb', or pass `await file.read()`."
        )
    with naming_failures(getattr(file, "name", IN_MEMORY)):
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        return file.read()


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
