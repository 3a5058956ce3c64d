"""Labelling tools' exports give each picture the classes that are marked in it."""

import json
import re
import zipfile

import pytest
from data.helpers import PICTURE, put, zipped

from cliptune import CliptuneError
from cliptune.data.collection import read_inputs
from cliptune.data.tables.manifest import Reading

MARKS = {"1": ["cat", "cat"], "2": ["dog"], "3": ["dog", "cat"], "4": []}
NAMES = ["dog", "cat"]  # Not in the order of the alphabet.


def coco(marks):
    pairs = [(int(stem), name) for stem, names in marks.items() for name in names]
    return json.dumps(
        {
            "images": [{"id": int(stem), "file_name": f"{stem}.png"} for stem in marks],
            "annotations": [{"image_id": at, "category_id": 7 + NAMES.index(n)} for at, n in pairs],
            "categories": [{"id": 7 + at, "name": name} for at, name in enumerate(NAMES)],
        }
    )


def cvat(marks):
    images = (
        f'<image name="{stem}.png">'
        + "".join(f'<{kind} label="{n}"/>' for kind, n in zip(("tag", "box"), own, strict=False))
        + "</image>"
        for stem, own in marks.items()
    )
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def fiftyone(marks):
    labels = {stem: [{"label": NAMES.index(n)} for n in own] for stem, own in marks.items()}
    return json.dumps({"classes": NAMES, "labels": labels | {"2": 0.0}})


def samples(marks):
    def sample(stem, own):
        truth = {"_cls": "Detections", "detections": [{"label": name} for name in own]}
        guess = {"_cls": "Classification", "label": "bird"}
        return {"filepath": f"data/{stem}.png", "ground_truth": truth, "predictions": guess}

    return json.dumps({"samples": [sample(*one) for one in marks.items()]})


def yolo(names):
    return "".join(f"{NAMES.index(name)} 0.5 0.5 0.1 1e-2\n" for name in names)


def voc(names):
    objects = (f"<object><name>{n}</name><part><name>paw</name></part></object>" for n in names)
    return f"<annotation><filename>old.jpg</filename>{''.join(objects)}</annotation>"


def labelme(names):
    return json.dumps({"shapes": [{"label": name} for name in names]})


# The pictures' folder, the files of labels, and which of those may be given in place of the folder.
EXPORTS = {
    "coco": (".", {"instances.json": coco}, "instances.json"),
    "coco apart": ("train2017", {"annotations/train.json": coco}, "annotations/train.json"),
    "cvat": ("images", {"annotations.xml": cvat}, "annotations.xml"),
    "fiftyone": ("data", {"labels.json": fiftyone}, "labels.json"),
    "fiftyone's own": ("data", {"samples.json": samples}, "samples.json"),
    "yolo": (
        "images/train",
        {"labels/train/{}.txt": yolo, "data.yaml": "path: ../gone\nnames:\n  0: dog\n  1: cat"},
        "data.yaml",
    ),
    "darknet": ("obj", {"obj/{}.txt": yolo, "obj.names": "dog\r\ncat\r\n"}, "obj.names"),
    "labelimg": (".", {"{}.txt": yolo, "classes.txt": "dog\ncat"}, "."),
    "voc": ("VOC2012/JPEGImages", {"VOC2012/Annotations/{}.xml": voc}, "VOC2012"),
    "voc beside": (".", {"{}.xml": voc}, "."),
    "labelme": (".", {"{}.json": labelme}, "."),
}


def export(root, kind, marks=MARKS):
    folder, files, given = EXPORTS[kind]
    put(root / folder, *(f"{stem}.png" for stem in marks), content=b"")
    for stem in marks:  # Copies would be one picture.
        (root / folder / f"{stem}.png").write_bytes(PICTURE + stem.encode())
    for name, write in files.items():
        for stem, names in marks.items():
            text = write if isinstance(write, str) else write(names if "{}" in name else marks)
            put(root, name.format(stem), content=text)
    return root / given


def classes_in(source, split="train", **reading):
    inputs = read_inputs(source, Reading(**reading))
    items = getattr(inputs, split)
    return {one.picture.stem: [inputs.classes.labels[at] for at in one.labels] for one in items}


@pytest.mark.parametrize("kind", EXPORTS)
def test_a_picture_has_the_classes_that_are_marked_in_it(kind, tmp_path):
    for source in (export(tmp_path, kind), tmp_path):
        expected = {stem: sorted(set(names)) for stem, names in MARKS.items()}
        assert classes_in(source, multi_label=True) == expected
        with pytest.raises(CliptuneError, match=r"several classes.*--multi-label"):
            classes_in(source)


@pytest.mark.parametrize("kind", ["coco", "cvat", "yolo", "voc"])
def test_an_unmarked_picture_is_unlabelled_unless_only_one_thing_is_marked(kind, tmp_path):
    export(tmp_path / "two", kind, {"1": ["cat"], "2": ["dog"], "4": []})
    assert classes_in(tmp_path / "two") == {"1": ["cat"], "2": ["dog"]}
    export(tmp_path / "one", kind, {"2": ["dog"], "4": []})
    assert classes_in(tmp_path / "one") == {"2": ["dog"], "4": ["no dog"]}


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc beside"])
def test_each_splits_folder_has_its_own_labels(kind, tmp_path):
    export(tmp_path / "train", kind, {"1": ["cat"], "2": ["dog"]})
    export(tmp_path / "test", kind, {"1": ["dog"], "4": []})
    assert classes_in(tmp_path) == {"1": ["cat"], "2": ["dog"]}
    assert classes_in(tmp_path, "test") == {"1": ["dog"]}


def test_vocs_lists_give_the_splits_and_its_years_are_no_classes(tmp_path):
    export(tmp_path, "voc", {"1": ["cat"], "2": ["dog"], "3": ["dog"]})
    (tmp_path / "VOC2012").rename(tmp_path / "VOC2007")
    export(tmp_path, "voc", {"4": ["cat"]})
    put(tmp_path, "VOC2007/ImageSets/Main/test.txt", content="3\n")
    assert classes_in(tmp_path) == {"1": ["cat"], "2": ["dog"], "4": ["cat"]}
    assert classes_in(tmp_path, "test") == {"3": ["dog"]}


def test_yolos_numbers_are_read_by_the_nearest_names(tmp_path):
    for day in ("monday", "tuesday"):
        export(tmp_path / day, "labelimg", {f"{day}1": ["cat"], f"{day}2": ["dog"]})
    put(tmp_path, "tuesday/classes.txt", content="cat\ndog")
    assert [*classes_in(tmp_path).values()] == [["cat"], ["dog"], ["dog"], ["cat"]]
    export(tmp_path / "words", "yolo", {"1": ["cat"], "2": ["dog"]})
    put(tmp_path, "words/data.yaml", content="names: [no, yes]")
    assert classes_in(tmp_path / "words") == {"1": ["yes"], "2": ["no"]}
    put(tmp_path, "words/data.yaml", content="names:\n\t0: no")
    with pytest.raises(CliptuneError, match="is not YAML"):
        classes_in(tmp_path / "words")


def test_class_folders_keep_their_classes_beside_boxes_and_captions(tmp_path):
    export(tmp_path / "tabby", "voc beside", {"1": ["cat"]})
    export(tmp_path / "pug", "voc beside", {"2": ["dog"]})
    put(tmp_path, "pug/2.txt", content="A dog on a lawn.")
    assert classes_in(tmp_path) == {"1": ["tabby"], "2": ["pug"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", "<annotations><track/></annotations>", "CVAT's XML for a film"),
        ("a.xml", "<annotations><image", "damaged"),
        ("a.json", '{"categories": {}, "items": []}', "Datumaro"),
        ("a.json", '{"1.png9": {"filename": "1.png", "regions": []}}', "VIA"),
        ("a.json", '[{"image": "1.png", "annotations": [{"label": "cat"}]}]', "Create ML"),
        ("a.json", json.dumps({"images": ["1.png"] * 999}), "no format"),
        (
            "a.json",
            coco(MARKS).replace('"id": 7', '"id": 9'),
            "COCO's JSON: it has no 'category 7'",
        ),
        ("a.json", coco(MARKS).replace('"dog"', "null"), "a mark in 2.png has no name"),
        ("a.tar.gz", "", "archive. Unpack"),
        ("a.tfrecord", "", "TFRecord"),
        ("a.zip", "PK", "Cannot unpack"),
        ("data.yaml", "names: [cat]", "YOLO"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_is_named_in_a_short_error(name, content, message, tmp_path):
    put(put(tmp_path, "1.png"), name, content=content)
    with pytest.raises(CliptuneError, match=re.escape(message)) as error:
        classes_in(tmp_path / name)
    assert len(str(error.value).replace(str(tmp_path), "")) < 250


def test_a_zip_is_read_as_its_folder_and_stays_inside_the_cache(tmp_path, cli):
    names = ["pets/cat/1.png", "pets\\chien âgé\\2.png", "../../pets/cat/3.png", "__MACOSX/a/1.png"]
    put(tmp_path, "pets.zip", content=zipped(dict.fromkeys(names, PICTURE)))
    for _ in range(2):
        assert classes_in(tmp_path / "pets.zip") == {"1": ["cat"], "2": ["chien âgé"], "3": ["cat"]}
    folder = read_inputs(tmp_path / "pets.zip", Reading()).root
    cli("cache", "clear")
    assert not folder.exists() and [*tmp_path.iterdir()] == [tmp_path / "pets.zip"]
    with zipfile.ZipFile(tmp_path / "huge.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cat/1.png", bytes(3_000_000))
    with pytest.raises(CliptuneError, match="it would take 3 MB"):
        classes_in(tmp_path / "huge.zip")
