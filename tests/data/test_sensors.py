"""Files of phones, instruments and satellites show the picture that they were made from."""

import io
import re
import subprocess
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from data.helpers import encoded
from PIL import Image

from cliptune.data import UnreadableImage, find_images, read_image
from cliptune.data.pictures import open_picture

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (24, 32, 3), dtype=np.uint8)
INFRARED = RANDOM.integers(20, 140, (24, 32, 1), dtype=np.uint8)
SMOOTH = np.asarray(Image.fromarray(RGB[:3, :4]).resize((64, 48), Image.Resampling.BICUBIC))
GEO = [(33550, "d", 3, (1, 1, 0)), (34735, "H", 4, (1, 1, 0, 0))]


def tiff(array, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, array, **options)
    return content.getvalue()


def gap(content, expected):
    return abs(np.asarray(open_picture(content)).astype(int) - expected)


def deep(array, bits):
    return (array / 255 * (2**bits - 1)).round().astype(np.uint16)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("save", [tiff, imagecodecs.png_encode], ids=["tiff", "png"])
def test_values_of_any_depth_in_a_16_bit_file(save, bits):
    assert gap(save(deep(RGB, bits)), RGB).max() <= 1
    assert gap(save(deep(RGB[..., 0], bits)), RGB[..., :1]).max() <= 1
    opaque = np.dstack([deep(RGB, bits), np.full(INFRARED.shape, 65535, np.uint16)])
    opaque[0, 0, 3], expected = 0, RGB.copy()
    expected[0, 0] = 255
    assert gap(save(opaque), expected).max() <= 1


def test_a_hot_pixel_or_missing_data_does_not_darken_the_rest():
    values = deep(SMOOTH[..., 0], 12)
    values[0, 0] = 65535
    assert gap(tiff(values), SMOOTH[..., :1])[1:].max() <= 1
    values[:8] = 65535
    assert gap(tiff(values, extratags=[(42113, "s", 0, "65535")]), SMOOTH[..., :1])[8:].max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "rgb", "extrasamples": ["unassalpha"], "extratags": GEO},
        {"photometric": "rgb", "extrasamples": ["unassalpha"]},
        {"photometric": "rgb", "extrasamples": ["unspecified"], "compression": "lzw"},
        {"photometric": "minisblack", "planarconfig": "contig"},
    ],
    ids=["geotiff", "tile", "untagged", "grey"],
)
def test_infrared_is_not_transparency(options):
    assert not gap(tiff(np.dstack([RGB, INFRARED]), **options), RGB).any()


@pytest.mark.parametrize(
    ("alpha", "tags"),
    [(255 * (INFRARED > 60), GEO), (INFRARED * 0 + 128, []), (np.arange(32)[:, None] * 8, [])],
    ids=["mask", "even", "fading"],
)
def test_real_transparency_in_a_tiff_lies_on_white(alpha, tags):
    alpha = np.broadcast_to(alpha, INFRARED.shape).astype(np.uint8)
    expected = RGB * (alpha / 255) + (255 - alpha)
    assert gap(tiff(np.dstack([RGB, alpha]), extratags=tags), expected).max() <= 1


def test_many_bands_give_their_visible_ones(caplog):
    five = np.dstack([RGB, INFRARED, INFRARED])
    grey = {"photometric": "minisblack"}
    assert not gap(tiff(five, planarconfig="contig", **grey), RGB).any()
    assert not gap(tiff(five.transpose(2, 0, 1), planarconfig="separate", **grey), RGB).any()
    assert not gap(tiff(five), RGB).any()
    sentinel = deep(np.dstack([INFRARED, RGB[..., ::-1], *[INFRARED] * 9]), 12)
    assert gap(tiff(sentinel, planarconfig="contig", **grey), RGB).max() <= 1
    assert "13 bands" in caplog.text and "bands 4, 3 and 2" in caplog.text
    names = "".join(
        f'<Item name="DESCRIPTION" sample="{at}" role="description">{name}</Item>'
        for at, name in enumerate(["NIR", "Edge", "Blue", "Green", "Red"])
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{names}</GDALMetadata>")]
    assert not gap(tiff(five[..., ::-1], planarconfig="contig", extratags=tags, **grey), RGB).any()


def test_a_deep_tiff_is_turned_upright():
    content = tiff(deep(RGB, 12), extratags=[(274, "H", 1, 6)])
    assert gap(content, np.rot90(RGB, -1)).max() <= 1


def test_heic_is_read_upright_and_found(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    picture, file = Image.fromarray(SMOOTH), io.BytesIO()
    pillow_heif.from_pillow(picture).save(file, quality=95, exif=exif.tobytes())
    content = file.getvalue()
    assert gap(content, np.rot90(SMOOTH, -1)).mean() < 4
    (tmp_path / "IMG_1").write_bytes(content)
    assert find_images(tmp_path) == [tmp_path / "IMG_1"]


def test_without_the_heif_package_only_a_heic_file_is_refused(tmp_path):
    Image.fromarray(SMOOTH).save(tmp_path / "a.png")
    pillow_heif.from_pillow(Image.fromarray(SMOOTH)).save(tmp_path / "b.heic")
    program = "import sys; sys.modules['pillow_heif'] = None; import cliptune.data as data\n"
    program += "for file in data.find_images('.'): print(data.read_image(file).mode)"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"RGB"]
    assert re.search(rb"UnreadableImage: .*b.heic.*pip install pillow-heif", done.stderr)


def behind_a_thumbnail(array, thumbnail_tags=(), **options):
    content = io.BytesIO()
    with tifffile.TiffWriter(content) as file:
        file.write(RGB[:6, :8], subfiletype=1, subifds=1, extratags=thumbnail_tags, metadata=None)
        file.write(array, subfiletype=0, metadata=None, **options)
    return content.getvalue()


def test_a_raw_file_is_developed_and_not_read_from_its_thumbnail():
    mosaic = np.zeros((96, 128), np.uint16)
    mosaic[::2, :64:2] = mosaic[1::2, 65::2] = 4000  # Red on the left, and blue on the right.
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    camera = [(50706, "B", 4, (1, 4, 0, 0)), (50708, "s", 0, "Maker Model")]
    picture = open_picture(behind_a_thumbnail(mosaic, camera, photometric="cfa", extratags=pattern))
    assert picture.size == (128, 96)
    assert [np.argmax(picture.getpixel((x, 48))) for x in (32, 96)] == [0, 2]
    with pytest.raises(UnreadableImage, match="raw file"):
        open_picture(b"FUJIFILMCCD-RAW " + bytes(200))
    assert not gap(behind_a_thumbnail(RGB), RGB).any()


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str
)
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(options):
    whole = encoded(Image.fromarray(RGB), "JPEG", **options)
    for lacking in (1, 2):
        assert not gap(whole[:-lacking], np.asarray(Image.open(io.BytesIO(whole)))).any()
    ends = [len(whole) - 40, len(whole) * 3 // 4]
    if "restart_marker_rows" in options:
        ends.append(whole.rindex(b"\xff\xd0"))
    for end in ends:
        with pytest.raises(UnreadableImage, match="truncated"):
            open_picture(whole[:end])


def test_benchmarks_keep_pillows_plain_conversion(tmp_path):
    for content in (tiff(deep(RGB, 12)), imagecodecs.png_encode(deep(RGB[..., 0], 12))):
        (tmp_path / "a").write_bytes(content)
        plain = Image.open(tmp_path / "a").convert("RGB")
        assert np.array_equal(read_image(tmp_path / "a", as_displayed=False), plain)


GREY = {"photometric": "minisblack"}
PLANES = deep(RGB, 12).transpose(2, 0, 1)
BLANK = RANDOM.integers(0, 20, PLANES.shape, dtype=np.uint16)


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (PLANES, GREY),
        (PLANES, {"metadata": None, **GREY}),
        (RGB.transpose(2, 0, 1), GREY),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (RGB.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}),
        (PLANES, {"ome": True, "metadata": {"axes": "CYX"}, **GREY}),
        (np.stack([BLANK, PLANES]), {"imagej": True, "metadata": {"axes": "TCYX"}}),
        (np.stack([BLANK, PLANES], 1), {"ome": True, "metadata": {"axes": "CZYX"}, **GREY}),
        (np.concatenate([PLANES, BLANK[:2]]), GREY),
    ],
    ids=range(9),
)
def test_bands_that_are_stored_as_pages_are_the_colours(array, options):
    assert gap(tiff(array, **options), RGB).max() <= 1


@pytest.mark.parametrize("count", [2, 4, 7])
def test_each_of_a_microscopes_channels_has_its_own_colour(count):
    stack = np.zeros((count, 8, count * 4), np.uint16)
    for channel in range(count):
        stack[channel, :, 4 * channel : 4 * channel + 4] = 4095
    picture = open_picture(tiff(stack, imagej=True, metadata={"axes": "CYX"}))
    colours = {colour for _, colour in picture.getcolors()}
    assert len(colours) == count and min(map(max, colours)) > 255 / 4


@pytest.mark.parametrize("format", ["GIF", "PNG", "TIFF", "WEBP"])
def test_a_film_is_shown_by_its_first_frame_that_is_not_blank(format):
    shown = Image.fromarray(RGB[..., 0])
    later, blank = shown.transpose(Image.Transpose.ROTATE_180), Image.new("L", shown.size, 255)
    for first, *rest in ([blank, shown, later], [shown, blank, later]):
        film = encoded(first, format, save_all=True, append_images=rest, lossless=True)
        assert not gap(film, RGB[..., :1]).any()


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
def test_a_stack_of_slices_is_not_taken_for_colours(axes):
    stack = np.stack([BLANK[0], *PLANES[:2]])
    assert gap(tiff(stack, imagej=True, metadata={"axes": axes}), RGB[..., :1]).max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": name} for name in ("lerc", "zstd", "lzma")),
        {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
        *(
            {"compression": name, "compressionargs": {"lossless": True}}
            for name in ("webp", "jpegxl")
        ),
        {"bigtiff": True, "byteorder": ">"},
    ],
    ids=str,
)
def test_8_bit_tiffs_that_pillow_cannot_read(options):
    assert not gap(tiff(RGB, photometric="rgb", **options), RGB).any()


def test_palettes_negatives_and_single_bits_in_such_a_tiff():
    odd, grey = {"bigtiff": True, "byteorder": ">"}, RGB[..., :1]
    palette = RGB.reshape(-1, 3)[:256]
    content = tiff(grey[..., 0], photometric="palette", colormap=deep(palette.T, 16), **odd)
    assert not gap(content, palette[grey[..., 0]]).any()
    assert not gap(tiff(grey[..., 0], photometric="miniswhite", **odd), 255 - grey).any()
    assert not gap(tiff(grey[..., 0] > 99, **GREY, **odd), 255 * (grey > 99)).any()
    assert not gap(tiff(deep(255 - grey[..., 0], 16), photometric="miniswhite"), grey).any()
