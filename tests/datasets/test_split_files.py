import json
import logging

import numpy as np
import pytest
import yaml
from data.helpers import build, encoded, put, put_many, rows, small_split
from PIL import Image

from cliptune import CliptuneError
from cliptune.engine import DATASET_REGISTRY
from cliptune.files import configs_dir
from support import SHARED, needs_shared

# The image folder in CoOp's layout and in TPT's.
LAYOUTS = {
    "Caltech101": ("caltech-101/101_ObjectCategories", "Caltech101"),
    "OxfordPets": ("oxford_pets/images", "OxfordPets"),
    "StanfordCars": ("stanford_cars", "StanfordCars"),
    "OxfordFlowers": ("oxford_flowers/jpg", "Flower102/jpg"),
    "DescribableTextures": ("dtd/images", "DTD/images"),
    "EuroSAT": ("eurosat/2750", "eurosat"),
    "UCF101": ("ucf101/UCF-101-midframes", "UCF101"),
    "Food101": ("food-101/images", "Food101/images"),
    "SUN397": ("sun397/SUN397", "SUN397"),
}
WITH_REAL_LIST = list(LAYOUTS)[:7]
SPLIT, PATHS = small_split()


def coop_tree(root, name, split, paths):
    images = LAYOUTS[name][0]
    put_many(root / images, paths)
    return put(root / images.split("/")[0], f"split_zhou_{name}.json", content=split)


@needs_shared
@pytest.mark.parametrize("name", WITH_REAL_LIST)
def test_the_real_lists_give_the_official_sets(tmp_path, name):
    text = (SHARED / "lists" / f"split_zhou_{name}.json").read_text()
    split = json.loads(text)
    coop_tree(tmp_path, name, text, [path for path, _, _ in split["test"][::50]])
    dataset = build(name, tmp_path, True)
    for part, data in {"train": dataset.train_x, "val": dataset.val, "test": dataset.test}.items():
        assert [(d.impath, d.label, dataset.classnames[d.label]) for d in data] == [
            (f"{tmp_path}/{LAYOUTS[name][0]}/{path}", label, classname)
            for path, label, classname in split[part]
        ]
    assert dataset.official
    assert dataset.read(dataset.test[0]).size == (8, 6)


@needs_shared
def test_another_split_of_the_same_sizes_says_so(tmp_path):
    split = json.loads((SHARED / "lists/split_zhou_OxfordPets.json").read_text())
    split["train"][0], split["test"][0] = split["test"][0], split["train"][0]
    coop_tree(tmp_path, "OxfordPets", json.dumps(split), [split["test"][0][0]])
    dataset = build("OxfordPets", tmp_path)
    assert len(dataset.test) == 3669
    assert dataset.notes == ["split_zhou_OxfordPets.json is not the split that CoOp published."]
    assert not dataset.official


@pytest.mark.parametrize("name", LAYOUTS)
def test_coops_layout_is_read_and_left_untouched(tmp_path, name, caplog):
    top = coop_tree(tmp_path, name, SPLIT, PATHS)
    put(top, "split_fewshot/shot_1-seed_1.pkl", content="not even a pickle")
    before = set(tmp_path.rglob("*"))
    with caplog.at_level(logging.INFO, "cliptune"):
        dataset = build(name, tmp_path, True, NUM_SHOTS=1)
        assert rows(dataset, "train_x")[1] == (f"{LAYOUTS[name][0]}/bee/train.jpg", "bee")
    assert set(tmp_path.rglob("*")) == before
    assert "split_fewshot/*.pkl caches are not read" in caplog.text
    assert "has 2 train images here" in caplog.text
    assert not dataset.official


@pytest.mark.parametrize("name", LAYOUTS)
def test_tpts_layout_is_read(tmp_path, web, name):
    put(tmp_path / LAYOUTS[name][1], *PATHS)
    web.files[f"{name}-split"] = SPLIT
    assert rows(build(name, tmp_path))[1] == (f"{LAYOUTS[name][1]}/bee/test.jpg", "bee")


def test_benchmarks_decode_by_content_and_ignore_rotation(tmp_path):
    coop_tree(tmp_path, "OxfordPets", SPLIT, ["bee/test.jpg"])
    exif = Image.Exif()
    exif[274] = 6
    clear_blue = encoded(Image.new("RGBA", (4, 2), (0, 0, 255, 0)), exif=exif)
    put(tmp_path, "oxford_pets/images/ant/test.jpg", content=clear_blue)
    dataset = build("OxfordPets", tmp_path)
    assert np.array_equal(dataset.read(dataset.test[0]), Image.new("RGB", (4, 2), "blue"))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (b"<html>", "not JSON"),
        (b"[]", "needs train, val and test"),
        (SPLIT.replace(b" 1,", b" 1.5,"), "1.5, 'bee'] is not"),
        (SPLIT.replace(b" 1,", b" Infinity,"), "inf, 'bee'] is not"),
        (SPLIT.replace(b'"bee"', b"null"), "None] is not"),
        (SPLIT[:-1] + b', "test": []}', "same key twice"),
        (SPLIT.replace(b" 1,", b" 2,"), "skip 1"),
        (SPLIT.replace(b" 1,", b" 0,"), "both 'ant' and 'bee'"),
        (SPLIT.replace(b".jpg", b".png"), "none of Food101's test images"),
    ],
)
def test_a_split_file_that_does_not_fit_is_named(tmp_path, split, message):
    coop_tree(tmp_path, "Food101", split, PATHS)
    with pytest.raises(CliptuneError, match=message):
        _ = build("Food101", tmp_path).test


def test_aircraft_follow_their_own_lists(tmp_path):
    folder = put(tmp_path / "fgvc_aircraft", "images/0001.jpg")
    put(folder, "variants.txt", content="Cessna 172\r\nA300B4\r\n\r\n")
    put(folder, "images_variant_test.txt", content="0001 A300B4\n0002 Cessna 172\n")
    put(folder, "images_variant_train.txt", content="0003 Cessna 999\n")
    dataset = build("FGVCAircraft", tmp_path, True)
    assert [datum.label for datum in dataset.test] == [1, 0]
    assert rows(dataset)[1] == ("fgvc_aircraft/images/0002.jpg", "Cessna 172")
    with pytest.raises(CliptuneError, match="0003 Cessna 999"):
        _ = dataset.train_x


def test_every_config_names_a_dataset_with_a_template():
    files = list((configs_dir() / "datasets").glob("*.yaml"))
    assert len(files) >= 17
    for file in files:
        cls = DATASET_REGISTRY.get(yaml.safe_load(file.read_text())["DATASET"]["NAME"])
        assert cls.template.count("{}") == 1
