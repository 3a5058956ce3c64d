"""The layouts and tables of public datasets and tools, for `fit` and for the `folder` dataset."""

import csv
import io
import json
import logging
import shutil

import pytest
from data.helpers import build, put, rows

from cliptune import CliptuneError
from cliptune.data.collection import read_inputs
from cliptune.data.tables.manifest import Reading
from support import REPO

RELEASES = REPO / "tests/release"


def lay_out(root, pictures, tables):
    """`pictures` is "path:split:class ...", or just the path of one that must be left out."""
    entries = [entry.split(":") for entry in pictures.split()]
    put(root, *(path for path, *_ in entries))
    for name, text in tables.items():
        put(root, name, content=text)
    return {tuple(entry) for entry in entries if len(entry) == 3}


def fitted(source, typed=(), names=None):
    inputs = read_inputs(source, Reading(typed), names)
    return {
        (item.picture.relative_to(inputs.root).as_posix(), split, inputs.classes.labels[label])
        for split, items in (("train", inputs.train), ("test", inputs.test))
        for item in items
        for label in item.labels
    }


def in_folders(**folders):
    """A picture of a cat and one of a dog in each split's folder, where {} is the class."""
    return " ".join(
        f"{folder.format(name)}/{name}.png:{split.rstrip('_')}:{name}"
        for split, folder in folders.items()
        for name in ("cat", "dog")
    )


def task(image, *choices):
    result = [{"value": {"choices": list(choices)}}] * bool(choices)
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": result}]}


TRAIN = in_folders(train="train/{}")
LOOSE = "train/1.png:train:cat train/2.png:train:dog test/1.png:test:dog"
TWO = "1.png:train:cat 2.png:train:dog"
LAYOUTS = {
    "intel": (
        in_folders(train="seg_train/seg_train/{}", test="seg_test/seg_test/{}")
        + " seg_pred/seg_pred/1.png",
        {},
    ),
    "sets": (
        in_folders(train="data/training_set/{}", test="data/test_set/{}")
        + " data/single_prediction/1.png",
        {},
    ),
    "camel case": (in_folders(train="TrainImages/{}", train_="valset/{}", test="Test2017/{}"), {}),
    "unlike stems": (in_folders(train="train_clean/{}", test="test_noisy/{}"), {}),
    "holder above": (in_folders(train="train/images/{}", test="test/images/{}"), {}),
    "beside masks": (in_folders(train="images/{}") + " masks/cat/1.png", {}),
    "parts": (in_folders(train="part_1/{}", train_="part_2/{}"), {}),
    "splits in classes": (in_folders(train="{}/train", test="{}/test"), {}),
    "dates in classes": (in_folders(train="{}/2020", train_="{}/2021"), {}),
    "cover": (in_folders(train="pets/{}") + " pets/cover.png", {}),
    "unsorted": (in_folders(train="{}") + " unsorted/1.png", {}),
    "split words in classes": (
        "toy_train/1.png:train:toy_train test_tube/1.png:train:test_tube",
        {},
    ),
    "holder words in classes": (
        "cat_images/1.png:train:cat_images dog_images/1.png:train:dog_images",
        {},
    ),
    "loose test": (f"{TRAIN} test/1.png", {"sample_submission.csv": "file,label\ntest/1.png,cat"}),
    "keras test": (f"{TRAIN} test/unknown/1.png", {}),
    "test in test": (f"{TRAIN} test1/test1/1.png", {}),
    "val holder": (f"{TRAIN} val/images/1.png", {}),
    "tiny imagenet": (
        in_folders(train="train/{}/images") + " val/images/v.png:train:dog test/images/t.png",
        {"val/val_annotations.txt": "v.png\tdog\t0\t0\t63\t63\n", "words.txt": "cat\ta cat\n"},
    ),
    "labels of another kind": (f"{TRAIN} val/1.png", {"val/labels.csv": "file,label\n1.png,7"}),
    "captions": (TRAIN, {"train/metadata.csv": "file_name,text\ncat/cat.png,A cat\n"}),
    "numbers beside folders": (TRAIN, {"train.csv": "id,label\ncat,0\ndog,1\n"}),
    "table overrules": (
        "may/1.png:train:cat may/2.png:train:dog june/3.png:train:dog june/4.png",
        {"labels.csv": "id,label\n1,cat\n2,dog\n3,dog\n"},
    ),
    "metadata.csv": (
        LOOSE,
        {
            "train/metadata.csv": "file_name,label\n1.png,cat\n2.png,dog\n",
            "test/metadata.csv": "file_name,label\n1.png,dog\n",
        },
    ),
    "metadata.jsonl": (
        f"{LOOSE} test/2.png",
        {
            "train/metadata.jsonl": '{"file_name": "1.png", "label": "cat"}\r\n\r\n'
            '{"label": ["dog"], "file_name": "2.png"}',
            "test/metadata.jsonl": '{"file_name": "1.png", "label": "dog"}\n'
            '{"file_name": "2.png", "label": null}\n',
        },
    ),
    "roboflow": (
        f"{LOOSE} train/3.png",
        {
            "train/_classes.csv": "filename, Unlabeled, cat, dog\n1.png, 0, 1, 0\n2.png, 0, 0, 1\n"
            "3.png, 1, 0, 0",
            "test/_classes.csv": "filename, cat, dog\n1.png, 0, 1\n",
            "README.roboflow.txt": "Pets - v1\n",
        },
    ),
    "one-hot floats": (
        "in/1.png:train:Text in/2.png:train:MEL",
        {"truth.csv": "image;MEL;Text;UNK\n1;0,0;1,0;0,0\n2;1.0;0.0;0.0\n"},
    ),
    "bare ids": (
        "train/a1.png:train:cat train/b.2.JPG:train:dog test/c3.png",
        {"labels.csv": "id,breed\na1,cat\nb.2,dog\n", "sample_submission.csv": "id,cat\nc3,1"},
    ),
    "the only other column": (TWO, {"labels.csv": ",image_id,animal\n0,1,cat\n1,2,dog\n"}),
    "lost zeros": (
        "images/001.png:train:cat images/002.png:train:dog masks/001.png",
        {"meta/labels.csv": "id,label\n1,cat\n2.0,dog\nTotal,2\n"},
    ),
    "one table for the splits' folders": (
        LOOSE,
        {"l.csv": "path,class\ntrain/1.png,cat\ntrain/2.png,dog\ntest/1.png,dog\n"},
    ),
    "a table for the test alone": (
        f"{TRAIN} test/1.png:test:dog",
        {"answers.csv": "filename,label\n1.png,dog\n"},
    ),
    "a table a split": (
        LOOSE,
        {
            "Training_set.csv": "filename,label\n1.png,cat\n2.png,dog\n",
            "Testing_set.csv": "filename,label\n1.png,dog\n",
        },
    ),
    "a test table without labels": (
        "train/1.png:train:cat train/2.png:train:dog test/1.png",
        {"train.csv": "file,label\n1.png,cat\n2.png,dog\n", "test.csv": "file,label\n1.png,\n"},
    ),
    "other headings": (
        "a/1.png:train:cat a/2.png:test:dog",
        {"b.csv": "class id,filepaths,labels,data set\n0,a/1.png,cat,train\n1,a/2.png,dog,test"},
    ),
    "another machine's paths": (
        "cat/1.png:train:cat dog/1.png:train:dog",
        {"l.csv": "path,class\nC:\\x\\cat\\1.png,cat\n/x/dog/1.png,dog\n/x/dog/2.png,dog\n"},
    ),
    "no header": (TWO, {"list.txt": "1.png cat\n2.png dog\n"}),
    "label studio": (
        "8f3a1c2d-a.png:train:cat b.png:train:dog in/é.png:train:dog d.png:train:cat e.png",
        {
            "export.csv": "annotation_id,annotator,choice,id,image,lead_time\n"
            "1,1,cat,1,/data/upload/1/8f3a1c2d-a.png,2.5\n2,1,dog,2,/data/upload/1/0123abcd-b.png,1\n"
            "3,1,dog,3,/data/local-files/?d=pets/in/%C3%A9.png,1\n"
            "4,1,cat,4,https://bucket.example/d.png?signature=a/b,1\n,,,5,s3://bucket/e.png,\n"
        },
    ),
    "label studio's json": (
        f"{TWO} 3.png",
        {"export.json": json.dumps([task("1.png", "cat"), task("2.png", "dog"), task("3.png")])},
    ),
    "a target beside a flag": (
        "1.png:train:0 2.png:train:1 3.png:train:0",
        {"l.csv": "id,target,blurred\n1,0,0\n2,1,0\n3,0,1\n"},
    ),
    "grouped digits": (
        "1.png:train:1200 2.png:train:4",
        {"l.csv": "id;code;Remarks\n1;1 200;dim\n2;4;\n"},
    ),
    "17 and 017": (
        "1.png:train:017 2.png:train:017 3.png:train:4",
        {"l.csv": "path,class\n1.png,17\n2.png,017\n3.png,4\n"},
    ),
    "unknown as a user's class": (
        "1.png:train:cat 2.png:train:unknown",
        {"l.csv": "path,class\n1.png,cat\n2.png,unknown\n"},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_as_it_is(tmp_path, name):
    expected = lay_out(tmp_path, *LAYOUTS[name])
    assert fitted(tmp_path) == expected
    dataset = build("Folder", tmp_path)
    found = {(datum.impath, dataset.shown_labels[datum.label]) for datum in dataset.inventory()}
    assert found == {(str(tmp_path / path), label) for path, _, label in expected}
    if tests := {(path, label) for path, split, label in expected if split == "test"}:
        assert set(rows(dataset)) == tests


@pytest.mark.parametrize("name", ["bare ids", "label studio", "label studio's json", "no header"])
def test_its_table_may_be_given_itself(tmp_path, name):
    pictures, tables = LAYOUTS[name]
    expected = lay_out(tmp_path, pictures, tables)
    assert fitted(tmp_path / next(iter(tables))) == expected


UNCLEAR = {
    "levels": (in_folders(train="colour/{}", train_="grey/{}"), {}, "could be colour, grey, or"),
    "split": (f"{TRAIN} bus/1.png", {}, "a split or a class"),
    "columns": (
        TWO,
        {"l.csv": "id,animal,place\n1,cat,sofa\n2,dog,park\n"},
        "any of the columns animal, place",
    ),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_what_is_unclear_is_settled_by_the_flag_that_its_message_names(tmp_path, name):
    pictures, tables, cause = UNCLEAR[name]
    expected = lay_out(tmp_path, pictures, tables)
    with pytest.raises(CliptuneError, match=f"{cause}.*--classes") as refusal:
        fitted(tmp_path)
    assert "--root" not in str(refusal.value)
    assert fitted(tmp_path, ["cat", "dog"]) == expected
    with pytest.raises(CliptuneError, match=f"{cause}.*--root"):
        build("Folder", tmp_path)


def test_the_outer_folders_can_be_the_classes(tmp_path):
    lay_out(tmp_path, *UNCLEAR["levels"][:2])
    assert {label for *_, label in fitted(tmp_path, ["grey", "colour"])} == {"grey", "colour"}
    assert build("Folder", tmp_path, LAYOUT="literal").classnames == ["colour", "grey"]


@pytest.mark.parametrize(
    ("pictures", "table", "message"),
    [
        (
            "1.png 2.png",
            "file,cat,dog\n1.png,1,0\n2.png,1,1\n",
            "line 3.*several classes: cat, dog",
        ),
        (
            "1.png 2.png 3.png 4.png",
            "id,cat,dog\n1,1,0\n2,0,1\n3,1,0\n4,0,0.5\n",
            "line 5: '0.5' is neither",
        ),
        ("1.png 2.png", "path,class\n1.png,cat\n2.png,#N/A\n", "only one class"),
        ("a/1.png b/1.png", "id,label\n1,cat\n", "line 2: '1' could be any of"),
        ("1.png 2.png", "id,score\n1,0.5\n2,0.25\n", "no column of classes"),
        ("1.png 2.png", "1,cat\nid,label\n2,dog\n", "line 1 stands above the header"),
        (
            "1.png",
            'annotation_id,image,choice\n1,1.png,"{""choices"":[""a"",""b""]}"\n',
            "line 2.*several classes",
        ),
    ],
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, pictures, table, message):
    lay_out(tmp_path, pictures, {"l.csv": table})
    with pytest.raises(CliptuneError, match=message):
        fitted(tmp_path / "l.csv")


def test_a_missing_picture_is_not_replaced_by_another_of_its_name(tmp_path):
    lay_out(tmp_path, "a/1.png b/2.png", {"l.csv": "path,class\na/1.png,cat\na/2.png,dog\n"})
    assert fitted(tmp_path) == {("a/1.png", "train", "cat"), ("a/2.png", "train", "dog")}


def test_pictures_in_a_holder_have_no_labels(tmp_path):
    lay_out(tmp_path, "images/1.png images/2.png", {})
    with pytest.raises(CliptuneError, match=r"have no labels.*--classes"):
        fitted(tmp_path)
    inputs = read_inputs(tmp_path, Reading(["cat", "dog"]))
    assert (len(inputs.pool), inputs.train) == (2, [])


def as_a_spreadsheet_saves(text):
    saved = io.StringIO()
    cells = [[c.replace("0.", "0,") if c[:2] == "0." else c for c in r] for r in csv.reader(text)]
    csv.writer(saved, delimiter=";").writerows(cells)
    return f"\ufeff{saved.getvalue()};;;\r\n"


@pytest.mark.parametrize("resaved", [False, True])
@pytest.mark.parametrize(
    ("release", "file", "count"),
    [
        ("v2", "fitted/linear/predictions.csv", 12),
        ("v2", "finished/coop/predictions.csv", 8),
        ("v1", "finished/coop/predictions.csv", 8),
        ("v2", "linear.csv", 3),
    ],
)
def test_our_own_files_are_read(tmp_path, monkeypatch, release, file, count, resaved):
    source, table = RELEASES / release / file, tmp_path / file
    shutil.copytree(RELEASES / release / "pictures", tmp_path / "pictures")
    for name in (source.name, "results.json", "config.yaml"):
        if source.with_name(name).exists():
            put(table.parent, name, content=source.with_name(name).read_bytes())
    if resaved:
        table.write_bytes(as_a_spreadsheet_saves(source.read_text().splitlines()).encode())
    monkeypatch.chdir(tmp_path)
    inputs = read_inputs(table, Reading())
    written = csv.DictReader(source.read_text().splitlines())
    written = [row for row in written if row.get("class") != "unknown"]
    assert len(inputs.train) == count and all(item.picture.is_file() for item in inputs.train)
    for item, row in zip(inputs.train, written, strict=True):
        assert item.picture.as_posix().endswith(row["path"])
        assert inputs.classes.labels[item.labels[0]] == row.get("label_name", row.get("class"))


@pytest.mark.parametrize(("ranked", "kept"), [("cat", set()), ("unknown", {"unknown"})])
def test_rejected_pictures_are_no_class_unless_the_classifier_had_it(tmp_path, ranked, kept):
    table = (
        "path,class,probability,familiarity,top1,top1_probability,picture,classifier\n"
        f"1.png,cat,0.9,0.5,cat,0.9,ab,v1\n'-2.png,'+dog,0.9,0.5,'+dog,0.9,cd,v1\n"
        f"3.png,unknown,,0.1,{ranked},0.6,ef,v1\n"
    )
    lay_out(tmp_path, "1.png -2.png 3.png", {"labels.csv": table})
    assert {label for *_, label in fitted(tmp_path / "labels.csv")} == {"cat", "+dog", *kept}
    assert not read_inputs(tmp_path, Reading(["cat", "dog"])).train


def test_fewer_classes_are_another_request(tmp_path, caplog):
    lay_out(tmp_path, "train/ant/1.png train/cat/2.png train/dog/3.png test/ant/4.png", {})
    expected = {("train/cat/2.png", "train", "cat"), ("train/dog/3.png", "train", "dog")}
    assert fitted(tmp_path, ["dog", "Cat"]) == expected
    assert "left out with their pictures: ant" in caplog.text


def test_classes_give_back_the_zeros_that_a_spreadsheet_dropped(tmp_path):
    lay_out(tmp_path, "1.png 2.png", {"l.csv": "path,class\n1.png,17\n2.png,4\n"})
    assert {label for *_, label in fitted(tmp_path, ["017", "004"])} == {"017", "004"}


def test_groups_are_kept_and_what_was_found_is_told(tmp_path, caplog):
    table = "path,class,split,group\n1.png,cat,train,A\n2.png,dog,train,a\n3.png,dog,train,b\n"
    lay_out(tmp_path, "1.png 2.png 3.png 4.png", {"l.csv": table + "4.png,cat,test,\n"})
    caplog.set_level(logging.INFO, "cliptune")
    assert [item.group for item in read_inputs(tmp_path, Reading()).train] == ["A", "A", "b"]
    assert "Found in train: 3 pictures of 2 classes in 2 groups (cat 1, dog 2)." in caplog.messages
    assert "Found in test: 1 picture of 1 class (cat 1)." in caplog.messages


def test_many_classes_are_told_briefly(tmp_path, caplog):
    put(tmp_path, "kind a/2.png", *(f"kind {letter}/1.png" for letter in "abcdefghijklmnopqrst"))
    caplog.set_level(logging.INFO, "cliptune")
    fitted(tmp_path)
    [told] = caplog.messages
    assert "21 pictures of 20 classes, from 1 to 2 a class" in told and "and 8 more" in told
