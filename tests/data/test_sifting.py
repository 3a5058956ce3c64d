"""Which of a folder's files are learned from, and which folders are one class."""

import json

import numpy as np
import pytest
from data.helpers import encoded, put
from PIL import Image, ImageDraw

from cliptune import CliptuneError
from cliptune.data.collection import pictures_in, read_inputs
from cliptune.data.tables.manifest import Reading

PHOTO = encoded(Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 96), dtype="u1")))
SHAPE = Image.new("L", (96, 96))
ImageDraw.Draw(SHAPE).ellipse((20, 20, 50, 50), fill=255)


def learned(source, typed=(), **options):
    inputs = read_inputs(source, Reading(typed), **options)
    paths = (one.picture.relative_to(inputs.root).as_posix() for one in inputs.train)
    labels = (inputs.classes.labels[one.labels[0]] for one in inputs.train)
    return dict(zip(paths, labels, strict=True))


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("{}/images/1.png", "{}/masks/1.png"),
        ("{}/1.png", "{}/1_mask.png"),
        ("{}/1.png", "{}/1-m.png"),
        ("{}/img_1.jpg", "{}/mask_1.jpg"),
        ("{}/Imgs/1.jpg", "{}/Imgs/1.png"),
        ("{}/1.png", "ground_truth/{}/1.png"),
        ("{}/1.jpg", "{} GT/1.png"),
    ],
)
def test_masks_are_left_out(picture, mask, tmp_path, caplog):
    expected = {picture.format(name): name for name in ("cat", "dog")}
    put(tmp_path, *expected, content=PHOTO)
    content = encoded(SHAPE, "JPEG" if mask.endswith("jpg") else "PNG", quality=95)
    put(tmp_path, mask.format("cat"), mask.format("dog"), content=content)
    assert learned(tmp_path) == expected and "Taken for masks" in caplog.text
    assert pictures_in(tmp_path) == [tmp_path / path for path in expected]


@pytest.mark.parametrize("content", [PHOTO, encoded(SHAPE)], ids=["photographs", "drawings"])
def test_pictures_that_are_only_named_like_masks_stay(content, tmp_path):
    expected = {"mask/1.png": "mask", "no_mask/1.png": "no_mask", "hat/1.png": "hat"}
    expected |= {"hat/1.jpg": "hat", "hat/1_b.png": "hat"}
    assert learned(put(tmp_path, *expected, content=content)) == expected


def test_a_listed_class_is_never_masks(tmp_path):
    put(put(tmp_path, "box/1.png", content=PHOTO), "label/1.png", content=encoded(SHAPE))
    assert learned(tmp_path, ["box", "label"]) == {"box/1.png": "box", "label/1.png": "label"}


def test_a_servers_recycle_bin_is_no_class(tmp_path):
    put(tmp_path, "trash/1.png", "recycle/1.png", "#recycle/trash/1.png", "trash/@Recycle/1.png")
    assert learned(tmp_path) == {"trash/1.png": "trash", "recycle/1.png": "recycle"}


@pytest.mark.parametrize("source", [".", "list.csv"])
@pytest.mark.parametrize(
    ("patterns", "gone"),
    [
        (["old"], ["old/1.png", "cat/old/2.png"]),
        (["**/Old/"], ["old/1.png", "cat/old/2.png"]),
        (["cat\\old"], ["cat/old/2.png"]),
        (["*_copy.png", "./cat/old/*"], ["dog/1_copy.png", "cat/old/2.png"]),
        (["photos", "ol"], []),
    ],
)
def test_exclude(source, patterns, gone, tmp_path, caplog):
    paths = ["cat/1.png", "dog/1.png", "old/1.png", "cat/old/2.png", "dog/1_copy.png"]
    root = put(tmp_path / "photos", *paths)
    if source != ".":
        rows = "".join(f"{path},{path[:3]}\n" for path in paths)
        put(root, source, content=f"path,class\n{rows}")
    assert set(paths) - learned(root / source, exclude=patterns).keys() == set(gone)
    assert bool(gone) != any(one.levelname == "WARNING" for one in caplog.records)
    with pytest.raises(CliptuneError, match="--exclude takes"):
        pictures_in(root, ["."])


@pytest.mark.parametrize(
    ("typed", "crack", "fray"),
    [((), "bad", "bad"), (("bad", "free"), "bad", "bad"), (("crack", "free"), "bad", None)],
)
def test_folders_with_one_name_are_one_class(typed, crack, fray, tmp_path):
    root = put(tmp_path / "tiles", "crack/1.png", "fray/1.png", "free/1.png")
    names = tmp_path / "names.json"
    names.write_text(
        json.dumps({"Crack": ["bad", "broken"], "fray": ["bad", "broken"], "free": "good"})
    )
    found = learned(root, typed, names=str(names))
    assert [found.get(f"{one}/1.png") for one in ("crack", "fray", "free")] == [crack, fray, "free"]
    classes = read_inputs(root, Reading(typed), str(names)).classes
    assert classes.names == [("bad", "broken"), ("good",)]


@pytest.mark.parametrize("flag", ["typed", "names"])
def test_classes_may_lie_at_any_depth_of_a_tree(flag, tmp_path):
    expected = {
        "train/fruit/apple/gala/1.png": "gala",
        "train/fruit/apple/fuji/1.png": "fuji",
        "train/fruit/kiwi/1.png": "kiwi",
        "train/packages/milk/oat/1.png": "oat",
    }
    root, labels = put(tmp_path / "shop", *expected), list(expected.values())
    put(tmp_path, "names.json", content=json.dumps({one: f"some {one}" for one in labels}))
    given = {"typed": labels, "names": str(tmp_path / "names.json")}
    assert learned(root, **{flag: given[flag]}) == expected
