import io
import struct
import warnings

import numpy as np
import pytest
from data.helpers import encoded, put
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from cliptune.data import UnreadableImage, read_image, to_rgb
from support import SHARED, needs_shared

IMAGES = SHARED / "images"
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8))


def pixels(image):
    return np.asarray(image).astype(int)


def read(tmp_path, content, **options):
    return read_image(put(tmp_path, "picture.jpg", content=content) / "picture.jpg", **options)


@needs_shared
def test_awkward_files_give_their_expected_pictures():
    expected_files = sorted(IMAGES.glob("*.expected.png"))
    assert len(expected_files) == 11
    for expected in expected_files:
        [file] = IMAGES.glob(expected.name.replace("expected.png", "???"))
        picture = read_image(file)
        assert picture.mode == "RGB"
        assert abs(pixels(picture) - pixels(Image.open(expected).convert("RGB"))).max() <= 3, file


@needs_shared
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_exif_rotation_is_for_users_and_not_for_benchmarks(orientation):
    file = IMAGES / f"Landscape_{orientation}.jpg"
    upright = pixels(read_image(IMAGES / "Landscape_1.jpg"))
    picture = pixels(read_image(file))
    # The files were compressed apart, so compare with the other ways of standing on a long side.
    wrong = min(abs(np.flip(picture, axes) - upright).mean() for axes in (0, 1, (0, 1)))
    assert abs(picture - upright).mean() < wrong / 10
    assert np.array_equal(read_image(file, as_displayed=False), Image.open(file).convert("RGB"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow_and_is_applied_once(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encoded(NOISE, format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert np.array_equal(to_rgb(read(tmp_path, content)), expected)


def test_the_plain_conversion_by_position_and_by_keyword(tmp_path):
    file = tmp_path / "clear.png"
    Image.new("RGBA", (1, 1), (0, 0, 255, 0)).save(file)
    assert read_image(file, False).getpixel((0, 0)) == (0, 0, 255)
    assert read_image(file, as_displayed=False).getpixel((0, 0)) == (0, 0, 255)
    assert read_image(file).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "WEBP"])
def test_formats_are_known_by_content(tmp_path, format):
    assert np.array_equal(read(tmp_path, encoded(NOISE, format, lossless=True)), NOISE)


@pytest.mark.parametrize(
    ("dtype", "white"), [("<u2", 65535), (">u2", 65535), ("f4", 1), ("i4", 255)]
)
def test_deep_grey_is_scaled(tmp_path, dtype, white):
    image = Image.fromarray(np.array([[0, white / 5, white]]).astype(dtype))
    assert pixels(read(tmp_path, encoded(image, "TIFF")))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    ("dtype", "peak"), [("f4", 1.02), ("f4", 10), ("f4", 260), ("i4", 4095), ("f4", 70000)]
)
def test_deep_grey_of_no_usual_range_is_white_at_its_peak(tmp_path, dtype, peak):
    image = Image.fromarray(np.array([[0, peak / 5, peak]]).astype(dtype))
    assert pixels(read(tmp_path, encoded(image, "TIFF")))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("values", [[0.2, 0.4, np.inf], [0.2, 0.4, np.nan], [51, 102, -9999]])
def test_a_dim_picture_stays_dim_and_marks_of_missing_data_are_black(tmp_path, values):
    image = Image.fromarray(np.array([values], "f4"))
    assert pixels(read(tmp_path, encoded(image, "TIFF")))[0, :, 0].tolist() == [51, 102, 0]


def test_a_picture_in_decibels_spans_black_to_white(tmp_path):
    image = Image.fromarray(np.array([[-20, -17, -5]], "f4"))
    assert pixels(read(tmp_path, encoded(image, "TIFF")))[0, :, 0].tolist() == [0, 51, 255]


def test_a_transparent_grey_level_of_16_bits_is_white(tmp_path):
    image = Image.fromarray(np.array([[0, 13107]], dtype=np.uint16))
    assert pixels(read(tmp_path, encoded(image, transparency=0)))[0, :, 0].tolist() == [255, 51]


@given(st.tuples(*[st.integers(0, 255)] * 4))
def test_transparency_lies_on_white_and_the_argument_is_untouched(colour):
    image = Image.new("RGBA", (1, 1), colour)
    alpha = colour[3] / 255
    expected = np.array(colour[:3]) * alpha + 255 * (1 - alpha)
    assert abs(pixels(to_rgb(image)) - expected).max() <= 1
    assert image.getpixel((0, 0)) == colour


def test_an_rgb_argument_is_copied_and_keeps_its_tags():
    image = NOISE.copy()
    image.info["comment"] = "mine"
    assert to_rgb(image) is not image
    assert image.info == {"comment": "mine"}


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\0\0\0\x18ftypheic" + bytes(40),
        encoded(NOISE, "JPEG")[:1500],
        encoded(NOISE, "JPEG")[:10],
        encoded(NOISE)[:200],
        encoded(NOISE, "EPS"),
    ],
    ids=["empty", "heic", "half a jpeg", "a jpeg's start", "half a png", "postscript"],
)
def test_an_unreadable_file_is_named(tmp_path, content):
    with pytest.raises(UnreadableImage, match=r"picture\.jpg"):
        read(tmp_path, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UnreadableImage, match=r"gone\.png is missing"):
        read_image(tmp_path / "gone.png")


def test_a_truncated_jpeg_can_be_accepted_without_changing_pillows_settings(tmp_path):
    whole = encoded(NOISE, "JPEG")
    picture = read(tmp_path, whole[: len(whole) * 3 // 4], truncated=True)
    assert np.array_equal(pixels(picture)[:8], pixels(read(tmp_path, whole))[:8])
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


def jpeg_claiming(width, height):
    """A valid header of that size; the decoder fills in the rest."""
    content = encoded(Image.new("L", (8, 8)), "JPEG")
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", height, width) + content[at + 4 :]


@pytest.mark.slow
def test_a_200_megapixel_photograph_is_read_at_half_size(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    assert read(tmp_path, jpeg_claiming(16320, 12240)).size == (8160, 6120)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_pillow_warns_of_no_attack_inside_our_limit(tmp_path, monkeypatch, format):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)  # Both scaled down to NOISE's 3,072.
    monkeypatch.setattr("cliptune.data.decoding.images.MAX_PIXELS_READ_WHOLE", 1800)
    with warnings.catch_warnings(action="error"):
        picture = read(tmp_path, encoded(NOISE, format))
        assert picture.crop((0, 0, *picture.size)).size == (32, 24)
        with pytest.raises(Image.DecompressionBombWarning):  # The caller's own use is as it was.
            Image.open(tmp_path / "picture.jpg")


def test_avif_is_read_or_its_version_of_pillow_is_named(tmp_path, monkeypatch):
    if ".avif" in Image.registered_extensions():
        assert read(tmp_path, encoded(NOISE, "AVIF")).size == NOISE.size
        monkeypatch.setattr(Image, "ID", [format for format in Image.ID if format != "AVIF"])
        monkeypatch.delitem(Image.EXTENSION, ".avif")
    with pytest.raises(UnreadableImage, match=r"AVIF needs Pillow 11\.3"):
        read(tmp_path, b"\0\0\0\x18ftypavif" + bytes(40))


def test_more_pixels_than_the_limit_are_refused(tmp_path):
    for content in (jpeg_claiming(20000, 20000), b"P5 20000 20000 255\n"):
        with pytest.raises(UnreadableImage, match=r"picture\.jpg is over the limit"):
            read(tmp_path, content)
