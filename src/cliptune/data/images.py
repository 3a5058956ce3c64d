"""Turns image files into RGB pictures."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from cliptune.errors import CliptuneError

# Above the 200 megapixels of phones, and the 150 of medium-format TIFFs. Pillow stops at 179.
MAX_JPEG_PIXELS = 250_000_000
MAX_PIXELS = 175_000_000
# Larger images are read at half their width and height, which is still far more than CLIP sees.
MAX_PIXELS_READ_WHOLE = 80_000_000
# A range whose top lies this many times above the brightest pixel would leave the picture black.
MAX_HEADROOM = 8

DECODING_VERSION = 1  # Raise it when a file comes to give other pixels: stored features go by it.

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"

_warning_filters = threading.Lock()  # They belong to the whole process, and threads read images.


class UnreadableImage(CliptuneError):
    """An image file that is missing, damaged, of an unknown format or over the pixel limit."""


def read_image(path: str | Path, as_displayed: bool = True, truncated: bool = False) -> Image.Image:
    """The RGB picture in a file, whatever its extension says.

    `as_displayed` gives what `to_rgb` does; without it, Pillow's plain conversion, which the
    published figures rest on. `truncated` accepts a JPEG cut short.
    """
    with naming_failures(path), Path(path).open("rb") as file:
        return decode_image(file, as_displayed, truncated)


def decode_image(
    file: IO[bytes], as_displayed: bool = True, truncated: bool = False
) -> Image.Image:
    """`read_image` for an open file, with Pillow's own errors."""
    image = open_header(file, truncated)
    convert = to_rgb if as_displayed else lambda image: image.convert("RGB")
    if image.width * image.height <= MAX_PIXELS_READ_WHOLE:
        return convert(image)
    if image.draft(None, (image.width // 2, image.height // 2)):  # A JPEG halves as it is decoded.
        return convert(image)
    with _no_size_warning():
        return convert(image).reduce(2)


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
        avif = "" if ".avif" in Image.registered_extensions() else "; AVIF needs Pillow 11.3"
        raise UnreadableImage(
            f"{name} is not a picture, is damaged, or is in a format that cannot be read (HEIC and "
            f"camera raw files are such{avif}). Give a picture such as a JPEG or a PNG."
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


def to_rgb(image: Image.Image) -> Image.Image:
    """A new RGB image showing what a person sees: upright, 8 bits deep, transparency on white."""
    image.load()  # Loading turns a TIFF upright by itself, so it must come before the tag is read.
    tags = image.getexif()
    if image.mode[0] in "IF":
        image = _to_8_bits(image)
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
    is_jpeg = file.read(len(JPEG_START)) == JPEG_START
    file.seek(0)
    if is_jpeg:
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
    if image.width * image.height > (MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS):
        raise Image.DecompressionBombError
    return image


@contextmanager
def _no_size_warning() -> Iterator[None]:
    """Pillow warns of an attack from half its limit on, which is well inside ours."""
    quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
    with _warning_filters, quiet:
        yield


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scales a deep grey image. Pillow would clip it, which leaves nearly all of it white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    if values.max() <= 0 and values.min() < 0:
        raise ValueError("it has only negative values, which would all be black")
    white = 65535 if image.mode.startswith("I;16") else _white_level(values.max())
    grey = Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _white_level(peak: float) -> float:
    """32-bit modes do not say what white is: the top of a usual range that fits, else the peak."""
    fitting = (top for top in (255, 65535) if top / MAX_HEADROOM < peak <= top)
    return next(fitting, max(peak, 1))
