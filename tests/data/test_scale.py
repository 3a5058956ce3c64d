"""Deep pictures of one collection share a scale, and keep their contrast."""

import io
import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from cliptune.data.decoding.scale import Scale
from cliptune.data.pictures import listed, open_picture
from cliptune.data.viewing import is_plain, scale_of

RAMP = np.linspace(0, 1, 600).reshape(20, 30)


def tiff(values, dtype="u2", **options):
    content = io.BytesIO()
    tifffile.imwrite(content, np.asarray(values).astype(dtype), **options)
    return content.getvalue()


def shown(picture, *scale):
    return np.asarray(open_picture(picture, *scale))[..., 0] / 255


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (0, 10_000, "f4"),
        (0, 0.02, "f4"),
        (29_300, 30_100, "u2"),
        (293, 301, "f8"),
        (-1000, 2000, "i2"),
    ],
)
def test_a_picture_alone_has_its_whole_contrast(black, white, dtype):
    values = black + (white - black) * RAMP
    assert abs(shown(tiff(values, dtype)) - RAMP).max() < 0.01
    values[5, 5], values[0] = min(40 * white, 32_000), 0
    is_kept = (values == black + (white - black) * RAMP) & (RAMP > 0.06)
    assert abs(shown(tiff(values, dtype)) - RAMP)[is_kept].max() < 0.06


def test_one_hot_pixel_does_not_count_and_a_small_spot_does():
    values = RAMP.copy()
    values[5, 5] = 40
    assert shown(tiff(values, "f4")).mean() == pytest.approx(0.5, abs=0.01)
    field = np.random.default_rng(0).integers(1, 200, (100, 100))
    field[:2, :2] = 2048
    assert shown(tiff(field)).max() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "declared",
    [
        {"bitspersample": 12},
        {"extratags": [(281, "H", 1, 4095)]},
        {"ome": True, "metadata": {"SignificantBits": 12}},
    ],
    ids=["BitsPerSample", "MaxSampleValue", "OME"],
)
def test_a_declared_depth_is_white(declared):
    assert abs(shown(tiff(410 * RAMP, **declared)) - RAMP / 10).max() < 0.01


@pytest.mark.parametrize("form", ["tif", "png", "bytes", "pillow"])
def test_a_stain_four_times_as_bright_looks_so(form, tmp_path):
    pictures = [Image.fromarray((peak * RAMP).astype("u2")) for peak in (1023, 4092)]
    if form == "bytes":
        pictures = [tiff(picture) for picture in pictures]
    elif form != "pillow":
        for at, picture in enumerate(pictures):
            picture.save(tmp_path / f"{at}.{form}")
        pictures = sorted(tmp_path.iterdir())
    scale = scale_of(pictures := listed(iter(pictures)))
    assert scale == Scale((("uint16", 0, 4095),))
    assert [shown(one, scale).max() for one in pictures] == pytest.approx([0.25, 1], abs=0.01)


def test_thermal_frames_keep_their_order_beside_strays_and_other_kinds(caplog):
    frames = [tiff(29_300 + 10 * warmth + 400 * RAMP) for warmth in range(41)]
    others = [tiff(65_000 * RAMP), tiff(0 * RAMP), tiff(RAMP, "f4"), tiff(255 * RAMP, "u1"), b"?"]
    scale = scale_of([*frames, *others])
    assert scale.ranges == (("float", 0, 1), ("uint16", 29_300, 30_100))
    assert Scale.from_state(json.loads(json.dumps(scale.state()))) == scale
    assert abs(shown(frames[-1], scale) - (1 + RAMP) / 2).max() < 0.01 and not caplog.text
    assert not shown(tiff(4095 * RAMP), scale).any() and "outside the range" in caplog.text


def test_a_large_collections_scale_does_not_depend_on_its_order():
    pictures = [tiff(RAMP[:2] * peak, "f4") for peak in np.geomspace(1e4, 1e8, 150)]
    assert scale_of(pictures) == scale_of(pictures[::-1])


def test_only_files_of_8_bits_and_one_frame_are_ordinary(tmp_path):
    grey, deep = Image.new("L", (4, 4)), Image.new("I;16", (4, 4))
    for suffix in ("jpg", "png", "tif", "gif"):
        grey.save(tmp_path / f"plain.{suffix}")
    for suffix in ("png", "tif"):
        deep.save(tmp_path / f"deep.{suffix}")
        grey.save(tmp_path / f"film.{suffix}", save_all=True, append_images=[grey.point([9] * 256)])
    assert {(path.stem, is_plain(path)) for path in tmp_path.iterdir()} == {
        ("plain", True),
        ("deep", False),
        ("film", False),
    }


def test_version_1_reads_as_the_classifiers_that_have_it_were_fitted():
    first = Scale(version=1)
    for values, dtype, white in ((29_300 + 800 * RAMP, "u2", 65535), (10_000 * RAMP, "f4", 65535)):
        assert abs(shown(tiff(values, dtype), first) - values / white).max() < 0.003
    stack = tiff([1023 * RAMP, 4095 * RAMP, 0 * RAMP], imagej=True)
    assert abs(np.asarray(open_picture(stack, first)) / 255 - RAMP[..., None]).max() < 0.003
