"""Pictures without labels, pictures with several, and a file of the classes' shares."""

import pytest
from data.helpers import put

from cliptune import CliptuneError
from cliptune.data.collection import read_inputs
from cliptune.data.tables.manifest import Reading
from cliptune.data.tables.shares import read_shares


def lay_out(root, pictures, table=None, name="l.csv"):
    for picture in pictures.split():
        put(root, picture, content=picture.rpartition("/")[2])  # Files of one name are copies.
    return root if table is None else put(root, name, content=table) / name


def labels_of(inputs):
    def names(item):
        return "+".join(inputs.classes.labels[label].lower() for label in item.labels)

    labelled = {item.picture.stem: names(item) for item in inputs.train}
    return labelled | {item.picture.stem: None for item in inputs.pool}


@pytest.mark.parametrize(
    ("pictures", "table"),
    [
        ("cat/1.png dog/2.png 3.png", None),
        ("train/cat/1.png train/dog/2.png unsorted/3.png test/4.png", None),
        ("1.png 2.png 3.png", "path,class\n1.png,cat\n2.png,dog\n3.png,\n"),
        ("1.png 2.png 3.png", "path;class\n1.png;\n1.png;cat\n2.png;dog\n3.png;#N/A\n2.png\n"),
        ("1.png 2.png 3.png", "file,cat,dog\n1.png,1,0\n2.png,0,1\n3.png,,\n"),
    ],
)
def test_pictures_without_a_label_are_the_pool(pictures, table, tmp_path):
    inputs = read_inputs(lay_out(tmp_path, pictures, table), Reading())
    assert labels_of(inputs) == {"1": "cat", "2": "dog", "3": None}


def test_a_picture_counts_once_and_a_tests_is_never_learned_from(tmp_path):
    lay_out(tmp_path, "d/train/cat/1.png d/train/dog/2.png d/test/cat/3.png d/test/dog/5.png")
    lay_out(tmp_path, "more/1.png more/3.png more/4.png more/again/4.png")
    inputs = read_inputs(tmp_path / "d", Reading()).with_pool([tmp_path / "more", tmp_path])
    assert labels_of(inputs) == {"1": "cat", "2": "dog", "4": None} and len(inputs.pool) == 1
    with pytest.raises(CliptuneError, match="does not exist"):
        inputs.with_pool([tmp_path / "less"])


@pytest.mark.parametrize(
    ("header", "cells", "picked"),
    [
        ("guess,reason", ["cat,typical", "dog,Random", ","], [True, False, False]),
        ("Reason", ["unsure", "random", ""], [True, False, False]),
        ("guess", ["cat", "cat", "dog"], [True, True, True]),
        ("reason", ["blurred", "", "typical"], [False, False, False]),
    ],
)
def test_picked_pictures_are_known_by_what_is_left_of_our_columns(header, cells, picked, tmp_path):
    rows = map("{}.png,{},{}\n".format, "123", ("cat", "dog", "dog"), cells)
    table = lay_out(tmp_path, "1.png 2.png 3.png", f"path,class,{header}\n{''.join(rows)}")
    assert [item.is_picked for item in read_inputs(table, Reading()).train] == picked


SEVERAL = {
    "columns": "id,cat,dog,size\n1,1,1,0.5\n2,0,1,7\n3,0,0,2\n4,,,3\n",
    "rows": "path,class\n1.png,cat\n2.png,dog\n1.png,Dog\n3.png,none\n4.png,\n1.png,cat\n",
    "bars": "path,class\n1.png,dog | cat\n2.png,dog\n3.png,None\n4.png,\n",
    "quoted bars": 'path|class\n1.png|"cat|dog"\n2.png|dog\n3.png|none\n4.png|\n',
    "pandas": "path,labels\n1.png,\"['cat', 'dog']\"\n2.png,['dog']\n3.png,[]\n4.png,\n",
    "json": '[{"path": "1.png", "labels": ["cat", "dog"]}, {"path": "2.png", "labels": ["dog"]},'
    '{"path": "3.png", "labels": []}, {"path": "4.png", "labels": null}]',
    "predict's": "path,class,probability,classifier\n1.png,cat|dog,1,v\n2.png,dog,1,v\n3.png,,1,v\n"
    "4.png,unknown,,v\n",
}


@pytest.mark.parametrize("kind", SEVERAL)
def test_several_labels_are_read_with_the_flag_and_refused_without(kind, tmp_path):
    name = "l.json" if kind == "json" else "l.csv"
    table = lay_out(tmp_path, "1.png 2.png 3.png 4.png", SEVERAL[kind], name)
    inputs = read_inputs(table, Reading(multi_label=True))
    assert labels_of(inputs) == {"1": "cat+dog", "2": "dog", "3": "", "4": None}
    with pytest.raises(CliptuneError, match="--multi-label"):
        read_inputs(table, Reading())


@pytest.mark.parametrize(
    "table", ["path,a,b\n1.png,1,0\n2.png,0,1\n3.png,0,0\n", "path,class\n1.png,a\n2.png,a;b\n"]
)
def test_other_signs_of_several_labels_are_refused_without_the_flag(table, tmp_path):
    with pytest.raises(CliptuneError, match="--multi-label"):
        read_inputs(lay_out(tmp_path, "1.png 2.png 3.png", table), Reading())


def test_a_column_or_a_row_that_may_be_meant_otherwise_is_warned_of(tmp_path, caplog):
    table = "path,a,b,c\n1.png,x,Y,-1\n2.png,,y,-1\n3.png,,,\n"
    inputs = read_inputs(lay_out(tmp_path, "1.png 2.png 3.png", table), Reading(multi_label=True))
    assert labels_of(inputs) == {"1": "a+b", "2": "b", "3": None}
    assert "more than 0 and 1: c." in caplog.text and "not yet labelled" in caplog.text


def test_several_labels_from_folders(tmp_path):
    lay_out(tmp_path, "cat/1.png dog/1.png dog/2.png none/3.png 4.png")
    inputs = read_inputs(tmp_path, Reading(multi_label=True))
    assert labels_of(inputs) == {"1": "cat+dog", "2": "dog", "3": "", "4": None}


def test_a_name_that_may_be_several_is_one_only_if_the_classes_say_so(tmp_path):
    table = lay_out(tmp_path, "1.png 2.png 3.png", 'path,class\n1.png,"a, b"\n2.png,a\n3.png,b\n')
    with pytest.raises(CliptuneError, match=r"'a, b' looks like several. Join the names by \|"):
        read_inputs(table, Reading(multi_label=True))
    assert labels_of(read_inputs(table, Reading(["a", "b", "a, b"], False, True)))["1"] == "a, b"
    assert labels_of(read_inputs(table, Reading()))["1"] == "a, b"


@pytest.mark.parametrize("name", ["a;b", "a|b"])
def test_a_class_folder_is_one_class_whatever_its_name(name, tmp_path):
    lay_out(tmp_path, f"{name}/1.png a/2.png")
    assert labels_of(read_inputs(tmp_path, Reading())) == {"1": name, "2": "a"}
    table = lay_out(tmp_path / "flat", "1.png 2.png", f'path,class\n1.png,"{name}"\n2.png,a\n')
    with pytest.raises(CliptuneError, match="looks like several"):
        read_inputs(table, Reading())


@pytest.mark.parametrize(
    "text",
    [
        "class,share\ncat,0.9\nhot dog,0.1\n",
        "\ufeffShares\r\n\r\nPrior;Label\r\n0,9;cat\r\n;\r\n0,1;hot dog\r\n",
        "cat;0,9\nhot dog;0,1",
        "My classes\ncat\t90%\nhot dog\t10 %\n",
        '"cat","0.9"\n"hot dog",.1\n',
        '{"cat": 0.9, "hot dog": 0.1}',
    ],
)
def test_shares_as_people_save_them(text, tmp_path):
    (tmp_path / "it").write_text(text)
    assert read_shares(tmp_path / "it") == {"cat": 0.9, "hot dog": 0.1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat\ndog\n", "no class with a number"),
        ("cat,1\ncat,2\n", "line 2 needs a class of its own"),
        ("cat,70%\ndog,30\n", "with % and without"),
        ("cat,0,9\ndog,0,1\n", "more cells"),
        ("class;count\ncat;1,200\ndog;90\n", "in thousands"),
    ],
)
def test_shares_that_could_be_misread_are_refused(text, message, tmp_path):
    (tmp_path / "it").write_text(text)
    with pytest.raises(CliptuneError, match=message):
        read_shares(tmp_path / "it")
