"""Turns image files into RGB pictures."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from cliptune.errors import CliptuneError

from .frames import has_frames, seek_telling_frame
from .scale import EACH_ALONE, Scale
from .sensors import MAX_PIXELS, check_size, has_sensor_values, read_sensor_image

# Features are stored under it. Raise it whenever a file would give other pixels than before.
DECODING_VERSION = 2
MAX_JPEG_PIXELS = 250_000_000  # Above the 200 megapixels of phones.
# Larger images are read at half their width and height, which is still far more than CLIP sees.
MAX_PIXELS_READ_WHOLE = 80_000_000

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
# Bytes that a decoder would turn into pixels, with each of the markers at which it may restart.
JPEG_NOISE = b"".join(bytes([*range(1, 255), 0xFF, marker]) for marker in range(0xD0, 0xD8))
HEIF_START = re.compile(rb".{4}ftyp(he[iv].|mif1|msf1)", re.DOTALL)

_warning_filters = threading.Lock()  # They belong to the whole process, and threads read images.


class UnreadableImage(CliptuneError):
    """An image file that is missing, damaged, of an unknown format or over the pixel limit."""


def read_image(
    path: str | Path,
    as_displayed: bool = True,
    truncated: bool = False,
    reduced_to: int = 0,
    scale: Scale = EACH_ALONE,
) -> Image.Image:
    """The RGB picture in a file, whatever its extension says.

    `as_displayed` gives what `to_rgb` does; without it, Pillow's plain conversion, which the
    published figures rest on. `truncated` accepts a JPEG cut short. With `reduced_to`, a large JPEG
    is decoded at a half, a quarter or an eighth of its size, while both sides stay that long.
    `scale` brings deeper pictures to 8 bits.
    """
    with naming_failures(path), Path(path).open("rb") as file:
        return decode_image(file, as_displayed, truncated, reduced_to, scale)


def decode_image(
    file: IO[bytes],
    as_displayed: bool = True,
    truncated: bool = False,
    reduced_to: int = 0,
    scale: Scale = EACH_ALONE,
) -> Image.Image:
    """`read_image` for an open file, with Pillow's own errors."""
    if not as_displayed:
        return _converted(open_header(file, truncated), lambda image: image.convert("RGB"))
    if (image := read_sensor_image(file, scale)) is None:
        file.seek(0)
        image = open_header(file, truncated)
        if reduced_to and isinstance(image, JpegImageFile):
            image.draft(None, (reduced_to, reduced_to))
        if scale.version > 1 and has_frames(image):
            seek_telling_frame(image)
    try:
        return _converted(image, partial(to_rgb, scale=scale))
    except OSError:
        if not isinstance(image, JpegImageFile) or (whole := _with_end_marker(file)) is None:
            raise
        return whole


def is_ordinary(file: IO[bytes]) -> bool:
    """By its header, whether it has 8 bits and one frame."""
    is_jpeg = file.read(len(JPEG_START)) == JPEG_START
    file.seek(0)
    if is_jpeg or has_sensor_values(file):
        return is_jpeg
    file.seek(0)
    return not (is_deep(image := open_header(file)) or has_frames(image))


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _converted(image: Image.Image, convert: Callable[[Image.Image], Image.Image]) -> Image.Image:
    if image.width * image.height <= MAX_PIXELS_READ_WHOLE:
        return convert(image)
    if image.draft(None, (image.width // 2, image.height // 2)):  # A JPEG halves as it is decoded.
        return convert(image)
    with _no_size_warning():
        return convert(image).reduce(2)


def _with_end_marker(file: IO[bytes]) -> Image.Image | None:
    """The picture of a JPEG that lacks only that: no pixel depends on what would have followed."""
    file.seek(0)
    content = file.read().removesuffix(JPEG_END[:1])
    try:
        picture, with_noise = (
            _converted(open_header(io.BytesIO(content + tail + JPEG_END)), to_rgb)
            for tail in (b"", JPEG_NOISE)
        )
    except OSError:
        return None
    return picture if picture == with_noise else None


@contextmanager
def naming_failures(name: object) -> Iterator[None]:
    """Turns whatever goes wrong with an image into an `UnreadableImage` that names it."""
    try:
        yield
    except FileNotFoundError as error:
        raise UnreadableImage(
            f"The image {name} is missing. Put it back or correct the path."
        ) from error
    except IsADirectoryError as error:
        raise UnreadableImage(
            f"{name} is a folder, not an image. Name the images in it; in Python, "
            "cliptune.data.find_images lists them."
        ) from error
    except UnidentifiedImageError as error:
        avif = "" if ".avif" in Image.registered_extensions() else " (AVIF needs Pillow 11.3)"
        raise UnreadableImage(
            f"{name} is not a picture, is damaged, or is in a format that cannot be read{avif}. "
            "Give a picture such as a JPEG or a PNG."
        ) from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(
            f"{name} is over the limit of {MAX_PIXELS / 1e6:.0f} megapixels "
            f"({MAX_JPEG_PIXELS / 1e6:.0f} for a JPEG). Scale it down."
        ) from error
    except Exception as error:  # Pillow's decoders raise every kind of error on a damaged file.
        cause = getattr(error, "strerror", None) or error
        raise UnreadableImage(
            f"Cannot read the image {name}: {cause}. Replace or remove it."
        ) from error


def to_rgb(image: Image.Image, scale: Scale = EACH_ALONE) -> Image.Image:
    """A new RGB image showing what a person sees: upright, 8 bits deep, transparency on white."""
    image.load()  # Loading turns a TIFF upright by itself, so it must come before the tag is read.
    tags = image.getexif()
    if is_deep(image):
        image = _from_deep_grey(image, scale)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return turn_upright(image.convert("RGB"), tags)


def turn_upright(picture: Image.Image, tags: Image.Exif) -> Image.Image:
    """Turns `picture` itself, as `tags` say."""
    picture.info = {}  # Pillow would write the other tags back, and fail where they are malformed.
    picture.getexif()[ExifTags.Base.Orientation] = tags.get(ExifTags.Base.Orientation, 1)
    ImageOps.exif_transpose(picture, in_place=True)
    return picture


def open_header(file: IO[bytes], truncated: bool = False) -> Image.Image:
    """`Image.open` under our own pixel limit. Nothing is decoded yet."""
    start = file.read(12)
    file.seek(0)
    if HEIF_START.match(start):
        _register_heif()
    if is_jpeg := start.startswith(JPEG_START):
        # Pillow's own pixel limit and its patience with short files are settings of the whole
        # process. Opening the JPEG directly, with its end marker restored, needs neither.
        image: Image.Image = JpegImageFile(
            io.BytesIO(file.read() + JPEG_END) if truncated else file
        )
    else:
        with _no_size_warning():
            image = Image.open(file)
    if image.format == "EPS":  # A PostScript program, which Pillow would hand to Ghostscript.
        raise UnidentifiedImageError
    check_size(*image.size, MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS)
    return image


@cache
def _register_heif() -> None:
    """pillow-heif's wheels hold a GPL encoder, so all else works without that package."""
    try:
        from pillow_heif import register_heif_opener
    except ImportError as error:
        raise ValueError("HEIC needs `pip install pillow-heif`") from error
    register_heif_opener()


@contextmanager
def _no_size_warning() -> Iterator[None]:
    """Pillow warns of an attack from half its limit on, which is well inside ours."""
    quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
    with _warning_filters, quiet:
        yield


def _from_deep_grey(image: Image.Image, scale: Scale) -> Image.Image:
    values = np.asarray(image)
    grey = Image.fromarray(scale.to_8_bits(values))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey
