"""Pictures that Pillow would misread: more than 8 bits or three bands, and cameras' raw files."""

import logging
import re
from collections.abc import Sequence
from colorsys import hsv_to_rgb
from functools import cache
from typing import IO, Any, BinaryIO, cast

import imagecodecs
import numpy as np
import rawpy
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .frames import MAX_BANDS, pages_by_frame, telling_frame
from .scale import SENSOR_WHITES, Scale

logger = logging.getLogger(__name__)

# Above the 150 megapixels of medium-format cameras. Pillow stops at 179.
MAX_PIXELS = 175_000_000
# With a longer side than this, a raw file's 2 by 2 colour cells are a pixel each, which is quick.
MAX_SIDE_DEMOSAICED = 2000

TIFF_START = re.compile(rb"II[*+]\0|MM\0[*+]")
DEEP_COLOUR_PNG = re.compile(rb"\x89PNG.{20}\x10[\2\4\6]", re.DOTALL)
# Canon's three, Fujifilm's, Olympus's and Panasonic's. The others are TIFFs that say so inside.
RAW_START = re.compile(
    rb"II\*\0.{4}CR|.{4}ftypcrx |II\x1a\0|FUJIFILM|IIR[OS]|MMOR|IIU\0", re.DOTALL
)
RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".orf", ".raf", ".rw2")
BAND_NAME = re.compile(
    r'<Item[^>]*sample="(\d+)"[^>]*role="(?:description|colorinterp)"[^>]*>(\w+)<'
)
SIGNIFICANT_BITS = re.compile(r'SignificantBits="(\d+)"')
GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
MOSAICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
# Those of TIFF 6.0, and deflate. Whether Pillow has any other depends on how it was built.
PILLOWS_COMPRESSIONS = {*range(1, 9), COMPRESSION.PACKBITS, COMPRESSION.DEFLATE}
SENTINEL_2_COLOURS = {12: (3, 2, 1), 13: (3, 2, 1)}  # By the number of bands.


def read_sensor_image(file: IO[bytes], scale: Scale) -> Image.Image | None:
    """8 bits deep, with its orientation in its tags; None for a file that Pillow reads rightly."""
    start = file.read(32)
    file.seek(0)
    name = str(getattr(file, "name", "a picture"))
    if RAW_START.match(start):
        return _from_raw(file)
    if DEEP_COLOUR_PNG.match(start):
        return _from_png(file, scale)
    if not TIFF_START.match(start):
        return None
    with _open_tiff(file) as tiff:
        first = tiff.pages.first
        pages: list[Any] = [first, *(first.pages or ())]
        if _is_raw(first, name):
            return _from_raw(file)
        if first.is_reduced:  # A thumbnail.
            pages += [page.aspage() for page in tiff.pages]
            return _from_tiff(tiff, max(pages, key=lambda page: page.size), name, scale)
        return None if _is_for_pillow(tiff, scale) else _from_tiff(tiff, first, name, scale)


def has_sensor_values(file: IO[bytes]) -> bool:
    """By its header, whether `read_sensor_image` would read it, other than as a raw file."""
    start = file.read(32)
    file.seek(0)
    if RAW_START.match(start) or not TIFF_START.match(start):
        return bool(DEEP_COLOUR_PNG.match(start))
    with _open_tiff(file) as tiff:
        first, name = tiff.pages.first, str(getattr(file, "name", ""))
        return not _is_raw(first, name) and (first.is_reduced or not _is_for_pillow(tiff, Scale()))


def check_size(width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if width * height > limit:
        raise Image.DecompressionBombError


def _open_tiff(file: IO[bytes]) -> tifffile.TiffFile:
    """A picture is known by its own bytes, so the other files that it names are not read."""
    return tifffile.TiffFile(file, name="picture", _multifile=False)


def _is_raw(first: Any, name: str) -> bool:
    is_mosaic = any(page.photometric in MOSAICS for page in (first, *(first.pages or ())))
    return is_mosaic or first.is_dng or name.lower().endswith(RAW_SUFFIXES)


def _is_for_pillow(tiff: tifffile.TiffFile, scale: Scale) -> bool:
    page = tiff.pages.first
    is_readable = page.compression in PILLOWS_COMPRESSIONS and tiff.tiff != tifffile.TIFF.BIG_BE
    if page.photometric not in (*GREYS, PHOTOMETRIC.RGB):
        is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        return is_readable or not (is_jpeg or page.photometric == PHOTOMETRIC.PALETTE)
    plain_bands = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    if not is_readable or page.samplesperpixel != plain_bands or np.max(page.bitspersample) > 8:
        return False
    if _has_a_page_a_row(tiff):
        return False
    return scale.version == 1 or len(pages_by_frame(tiff)[0][0]) == 1


def _from_raw(file: IO[bytes]) -> Image.Image:
    file.seek(0)
    try:
        with rawpy.imread(cast(BinaryIO, file)) as raw:
            check_size(raw.sizes.width, raw.sizes.height)
            is_large = max(raw.sizes.width, raw.sizes.height) > MAX_SIDE_DEMOSAICED
            return Image.fromarray(
                raw.postprocess(use_camera_wb=True, half_size=is_large).squeeze()
            )
    except rawpy.LibRawError as error:
        raise ValueError(
            "it is a camera's raw file that is damaged, or of a kind that has to be saved as a JPEG"
        ) from error


def _from_png(file: IO[bytes], scale: Scale) -> Image.Image:
    content = file.read()
    check_size(int.from_bytes(content[16:20]), int.from_bytes(content[20:24]))
    values = imagecodecs.png_decode(content)
    colours = 3 if values.shape[2] > 2 else 1
    picture = Image.fromarray(scale.to_8_bits(values[..., :3] if colours == 3 else values[..., 0]))
    if values.shape[2] > colours:
        picture.putalpha(Image.fromarray((values[..., colours] >> 8).astype(np.uint8)))
    if b"eXIf" in content:
        file.seek(0)
        picture.info["exif"] = Image.open(file).getexif().tobytes()
    return picture


def _from_tiff(tiff: tifffile.TiffFile, page: Any, name: str, scale: Scale) -> Image.Image:
    is_first_version, are_channels = scale.version == 1, False
    if _has_a_page_a_row(tiff):
        check_size(*tiff.series[0].shape[:2])
        bands = tiff.series[0].asarray()
    elif is_first_version or page is not tiff.pages.first:
        bands = _bands_of([page])
    else:
        frames, are_channels = pages_by_frame(tiff)
        bands = _bands_of(telling_frame(frames, _bands_of))
    if "GDAL_NODATA" in page.tags and bands.dtype != np.uint8:
        bands = np.where(bands == page.nodata, 0, bands)
    is_pair = bands.shape[2] == 2 and not any(page.extrasamples) and not is_first_version
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = (page.colormap.T >> 8).astype(np.uint8)[bands[..., 0]]
    elif are_channels or is_pair:
        colours = scale.to_8_bits(_composite(bands), _declared_bits(tiff, page))
    else:
        visible = _visible_bands(page, bands.shape[2], name)
        colours = scale.to_8_bits(bands[..., visible], _declared_bits(tiff, page))
    if page.photometric == PHOTOMETRIC.MINISWHITE and not is_first_version:
        colours = 255 - colours
    if (alpha := _transparency(page, bands, colours)) is not None:
        if page.extrasamples[0] != EXTRASAMPLE.ASSOCALPHA:  # Else they are multiplied already.
            colours = colours * alpha
        colours = (colours + 255 * (1 - alpha)).clip(0, 255).round().astype(np.uint8)
    picture = Image.fromarray(colours if colours.shape[2] == 3 else colours[..., 0])
    picture.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return picture


def _bands_of(pages: Sequence[Any]) -> np.ndarray:
    """[H, W, bands], from the samples of one page, or from a page a band."""
    layout = pages[0].keyframe
    count = len(pages) * layout.samplesperpixel
    check_size(layout.imagewidth, layout.imagelength * max(count // 4, 1))
    if "S" in layout.axes:
        return np.moveaxis(pages[0].asarray(), layout.axes.index("S"), 2)
    return np.stack([page.asarray() for page in pages], 2)


def _composite(channels: np.ndarray) -> np.ndarray:
    """[H, W, C] -> [H, W, 3]. Each channel has its own hue: red, green and blue, if three."""
    count = channels.shape[2]
    hues = np.array([hsv_to_rgb(at / count, 1, 1) for at in range(count)], np.float32)
    mixed = channels @ (hues / hues.sum(0))
    return mixed if channels.dtype.kind == "f" else mixed.round().astype(channels.dtype)


def _declared_bits(tiff: tifffile.TiffFile, page: Any) -> int:
    """MaxSampleValue may as well be a picture's own peak, so it counts only as a sensor's white."""
    if significant := SIGNIFICANT_BITS.search(tiff.ome_metadata or ""):
        return int(significant[1])
    white = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    bits = int(np.max(page.bitspersample))
    return white.bit_length() if bits == 16 and white in SENSOR_WHITES else bits


def _has_a_page_a_row(tiff: tifffile.TiffFile) -> bool:
    """That is how tifffile and scikit-image save an array [H, W, bands], unless told otherwise."""
    first = tiff.pages.first
    is_narrow = first.ndim == 2 and first.imagewidth <= MAX_BANDS
    if not (tiff.is_shaped and is_narrow):
        return False
    return len(shape := tiff.series[0].shape) == 3 and shape[0] > shape[2]


def _visible_bands(page: Any, count: int, name: str) -> list[int]:
    """Red, green and blue, or one band for grey."""
    metadata = str(page.tags.valueof("GDAL_METADATA", ""))
    named = {band.lower(): int(at) for at, band in BAND_NAME.findall(metadata)}
    if {"red", "green", "blue"} <= named.keys():
        return [named["red"], named["green"], named["blue"]]
    if count < 3:
        return [0]
    if count == 3 or (page.photometric == PHOTOMETRIC.RGB and count not in SENTINEL_2_COLOURS):
        return [0, 1, 2]
    bands = SENTINEL_2_COLOURS.get(count, (0, 1, 2))
    if not _warned_of(count):
        _warned_of(count).append(name)
        logger.warning(
            "%s has %d bands, and does not say which is which. In such files, the bands %d, %d and "
            "%d are taken for red, green and blue.",
            *(name, count, *(band + 1 for band in bands)),
        )
    return list(bands)


@cache
def _warned_of(count: int) -> list[str]:
    """The file by which the user was told, once, of all that have this number of bands."""
    return []


def _transparency(page: Any, bands: np.ndarray, colours: np.ndarray) -> np.ndarray | None:
    """The opacity, [H, W, 1] from 0 to 1, if the band that is tagged as alpha really is that.

    GDAL gives the tag to any fourth band, such as infrared. Such a band is seldom at its
    maximum, and has a photograph's grain, where a real alpha is mostly opaque, or clear, or smooth.
    """
    extra = page.extrasamples[:1]
    if not extra or extra[0] == EXTRASAMPLE.UNSPECIFIED:
        return None
    band = bands[..., [-len(page.extrasamples)]].astype(np.float32)
    alpha = band / (1 if bands.dtype.kind == "f" else np.iinfo(bands.dtype).max)
    if page.is_geotiff and band.max() == 255:  # GDAL's mask beside deeper bands.
        alpha = band / 255
    if not alpha.any() or alpha.max() > 1:
        return None
    is_mostly_opaque = (alpha == 1).sum() >= (alpha > 0).sum() / 2
    if is_mostly_opaque or page.is_geotiff:
        return alpha if is_mostly_opaque else None
    is_grainy = band.shape[1] > 2 and abs(np.diff(band, 2, axis=1)).mean() > band.max() / 255
    is_cut_out = ((alpha[..., 0] == 0) & colours.any(2)).mean() > 0.05 or not np.ptp(colours)
    return None if is_grainy and not is_cut_out else alpha
