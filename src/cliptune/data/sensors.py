"""Pictures that Pillow would misread: more than 8 bits or three bands, and cameras' raw files."""

import logging
import re
from functools import cache
from typing import IO, Any, BinaryIO, cast

import imagecodecs
import numpy as np
import rawpy
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

logger = logging.getLogger(__name__)

# Above the 150 megapixels of medium-format cameras. Pillow stops at 179.
MAX_PIXELS = 175_000_000
# A range whose top lies this many times above the brightest pixel would leave the picture black.
MAX_HEADROOM = 8
SENSOR_WHITES = tuple(2**bits - 1 for bits in (10, 12, 14, 16))
HOT_PIXEL_SHARE = 0.001
# With a longer side than this, a raw file's 2 by 2 colour cells are a pixel each, which is quick.
MAX_SIDE_DEMOSAICED = 2000
MAX_BANDS_AS_COLUMNS = 16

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
SENTINEL_2_COLOURS = {12: (3, 2, 1), 13: (3, 2, 1)}  # By the number of bands.


def read_sensor_image(file: IO[bytes]) -> Image.Image | None:
    """8 bits deep, with its orientation in its tags; None for a file that Pillow reads rightly."""
    start = file.read(32)
    file.seek(0)
    name = str(getattr(file, "name", "a picture"))
    if RAW_START.match(start):
        return _from_raw(file)
    if DEEP_COLOUR_PNG.match(start):
        return _from_png(file)
    if not TIFF_START.match(start):
        return None
    with tifffile.TiffFile(file, name="picture") as tiff:
        first = tiff.pages.first
        pages: list[Any] = [first, *(first.pages or ())]
        is_mosaic = {PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW} & {p.photometric for p in pages}
        if is_mosaic or first.is_dng or name.lower().endswith(RAW_SUFFIXES):
            return _from_raw(file)
        if first.is_reduced:  # A thumbnail.
            pages += [page.aspage() for page in tiff.pages]
            return _from_tiff(tiff, max(pages, key=lambda page: page.size), name)
        is_grey_or_rgb = first.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        plain_bands = 3 if first.photometric == PHOTOMETRIC.RGB else 1
        is_plain = first.samplesperpixel == plain_bands and np.max(first.bitspersample) <= 8
        if is_plain and not _has_a_page_a_row(tiff):
            return None
        return _from_tiff(tiff, first, name) if is_grey_or_rgb else None


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Pillow would clip deep grey, which leaves it white, and cut deep colour, leaving it black."""
    if values.dtype == np.uint8:
        return values
    finite = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    if (peak := finite.max()) <= 0 and finite.min() < 0:
        raise ValueError("it has only negative values, which would all be black")
    if values.dtype.kind in "iu" and 255 < peak <= 65535:
        white: float = _sensor_white(values)
    else:  # The file does not say what white is: the top of a usual range that fits, else the peak.
        fitting = (top for top in (255, 65535) if top / MAX_HEADROOM < peak <= top)
        white = next(fitting, max(peak, 1))
    return (finite.clip(0, white) * (255 / white)).round().astype(np.uint8)


def check_size(width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if width * height > limit:
        raise Image.DecompressionBombError


def _sensor_white(values: np.ndarray) -> int:
    """A sensor of 10, 12 or 14 bits leaves the upper bits of a 16-bit file unused."""
    if not (values % 257).any():  # 8 bits, stretched over all 16.
        return 65535
    peak = np.quantile(values[values > 0], 1 - HOT_PIXEL_SHARE, method="higher")
    return next(white for white in SENSOR_WHITES if peak <= white)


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


def _from_png(file: IO[bytes]) -> Image.Image:
    content = file.read()
    check_size(int.from_bytes(content[16:20]), int.from_bytes(content[20:24]))
    values = imagecodecs.png_decode(content)
    colours = 3 if values.shape[2] > 2 else 1
    picture = Image.fromarray(to_8_bits(values[..., :3] if colours == 3 else values[..., 0]))
    if values.shape[2] > colours:
        picture.putalpha(Image.fromarray((values[..., colours] >> 8).astype(np.uint8)))
    if b"eXIf" in content:
        file.seek(0)
        picture.info["exif"] = Image.open(file).getexif().tobytes()
    return picture


def _from_tiff(tiff: tifffile.TiffFile, page: Any, name: str) -> Image.Image:
    if _has_a_page_a_row(tiff):
        check_size(*tiff.series[0].shape[:2])
        bands = tiff.series[0].asarray()
    else:
        check_size(page.imagewidth, page.imagelength * max(page.samplesperpixel // 4, 1))
        bands = page.asarray()
        bands = (
            np.moveaxis(bands, page.axes.index("S"), 2) if "S" in page.axes else bands[..., None]
        )
    if "GDAL_NODATA" in page.tags and bands.dtype != np.uint8:
        bands = np.where(bands == page.nodata, 0, bands)
    visible = _visible_bands(page, bands.shape[2], name)
    colours = to_8_bits(bands[..., visible])
    if (alpha := _transparency(page, bands, colours)) is not None:
        if page.extrasamples[0] != EXTRASAMPLE.ASSOCALPHA:  # Else they are multiplied already.
            colours = colours * alpha
        colours = (colours + 255 * (1 - alpha)).clip(0, 255).round().astype(np.uint8)
    picture = Image.fromarray(colours if len(visible) == 3 else colours[..., 0])
    picture.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return picture


def _has_a_page_a_row(tiff: tifffile.TiffFile) -> bool:
    """That is how tifffile and scikit-image save an array [H, W, bands], unless told otherwise."""
    first = tiff.pages.first
    is_narrow = first.ndim == 2 and first.imagewidth <= MAX_BANDS_AS_COLUMNS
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
