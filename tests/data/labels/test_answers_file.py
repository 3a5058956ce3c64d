"""The label file, with a model that reads its answer from the picture's bytes."""

import csv
import io
import os
import re
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from cliptune.data.labels.answers_file import AnswersFile
from cliptune.data.labels.migrations import guess_by_ranks
from cliptune.data.tables.manifest import Manifest, Reading
from cliptune.errors import CliptuneError

FILE, CLASSES = Path("labels.csv"), ["cat", "=dög"]


@pytest.fixture(autouse=True)
def two_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(a="cat", b="=dög")


def put(**classes):
    for name, content in classes.items():
        Path(f"{name}.png").write_text(content)


def prediction(picture):
    name = picture.read_text().split()[0]
    top = [(name, 0.75), (CLASSES[1 - CLASSES.index(name)], 0.25)]
    scores = {"familiarity": -0.5}
    return SimpleNamespace(
        answered_by=None, name=name, label=0, probability=0.75, scores=scores, top=lambda k: top[:k]
    )


def predict(meanwhile=lambda: None, top_k=2, file=FILE):
    """The pictures that it had to classify."""
    pictures = sorted(Path().rglob("*.png"))
    with closing(AnswersFile(file, pictures, "0123456789", ["familiarity"], top_k)) as labels:
        for picture in (remaining := labels.remaining):
            meanwhile()
            labels.add(picture, prediction(picture))
    return [picture.stem for picture in remaining]


def rows(separator=","):
    return list(csv.DictReader(io.StringIO(FILE.read_text("utf-8-sig")), delimiter=separator))


def classes(separator=","):
    return [(row["path"], row["class"]) for row in rows(separator)]


def save(table, separator=",", encoding="utf-8"):
    with FILE.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(table[0]), delimiter=separator)
        writer.writeheader()
        writer.writerows(table)


def correct(**cells):
    first, *others = rows()
    save([first | cells, *others])


def test_a_second_command_waits_and_repeats_nothing():
    found = []
    second = threading.Thread(target=lambda: found.append(predict()))

    def start_the_second():
        if second.ident is None:
            second.start()
            second.join(0.2)

    assert predict(start_the_second) == ["a", "b"]
    second.join()
    assert found == [[]] and classes() == [("a.png", "cat"), ("b.png", "'=dög")]


def test_a_replaced_picture_gets_a_new_answer_in_its_row():
    predict()
    save([row | {"note": "mine"} for row in rows()])
    before = Path("b.png").stat()
    put(b="cat  ")  # The same size and date.
    os.utime("b.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert predict() == ["b"] and predict() == []
    assert [(row["class"], row["top1"], row["note"]) for row in rows()] == [
        ("cat", "cat", "mine")
    ] * 2


@pytest.mark.parametrize(("remedy", "expected"), [("empty", "bird"), ("delete", "'=dög")])
def test_a_correction_of_a_replaced_picture_is_left_to_the_user(remedy, expected):
    predict()
    correct(**{"class": "bird"})
    put(a="=dög", c="cat too")
    with pytest.raises(CliptuneError, match=r"corrected their class in labels\.csv: a\.png\."):
        predict()
    assert dict(classes()) == {"a.png": "bird", "b.png": "'=dög", "c.png": "cat"}
    correct(checksum="") if remedy == "empty" else save(rows()[1:])
    predict()
    assert dict(classes())["a.png"] == expected and predict() == []


@pytest.mark.parametrize(("separator", "sign"), [(";", ","), ("\t", "."), (",", ",")])
def test_a_file_from_a_spreadsheet_is_continued_in_its_own_manner(separator, sign):
    predict()
    correct(**{"class": "bird"})
    table = [
        {"Note": f"=A1; {row['path']}\nseen"}
        | {key: re.sub(r"(?<=\d)\.", sign, row[key]) for key in reversed(row)}
        for row in reversed(rows())
    ]
    table.append(dict.fromkeys(table[0], "") | {"path": "own.png", "class": "fish"})
    save(table, separator, "utf-8-sig")
    put(b="cat", c="cat", own="cat")

    assert predict(top_k=1) == ["b", "c"]

    renewed, *kept, added = rows(separator)
    assert kept == table[1:] and FILE.read_text().startswith("\ufeffNote")
    assert (renewed["class"], renewed["Note"]) == ("cat", table[0]["Note"])
    assert (added["path"], added["Note"], added["top2"]) == ("c.png", "", "'=dög")
    assert (added["probability"], added["familiarity"]) == (f"0{sign}75", f"-0{sign}5")


def test_what_is_saved_while_it_runs_is_kept():
    predict()
    put(b="cat", c="cat")

    def save_with_semicolons():
        if ";" not in FILE.read_text():
            save([rows()[0] | {"class": "bird"}, *rows()[1:]], ";")

    predict(save_with_semicolons)
    assert classes(";") == [("a.png", "bird"), ("b.png", "cat"), ("c.png", "cat")]


@pytest.mark.parametrize("pictures_are_newer", [False, True])
def test_format_1_is_continued_and_its_newer_pictures_are_checked(pictures_are_newer):
    FILE.write_text(
        "path,class,probability,familiarity,top1,top1_probability,classifier\n"
        "a.png,bird,0.75,0.1,cat,0.750001,v1-0123456789\n"
        "b.png,cat,0.75,0.1,cat,0.75,v1-0123456789\n"
    )
    if pictures_are_newer:
        os.utime(FILE, (0, 0))
    assert predict(top_k=1) == ["a", "b"] * pictures_are_newer and predict(top_k=1) == []
    assert classes() == [("a.png", "bird"), ("b.png", "'=dög" if pictures_are_newer else "cat")]
    assert rows()[0]["top1_probability"] == "0.750001"


def test_a_path_may_be_spelled_otherwise():
    put(**{"\u00e9": "cat"})
    predict()
    save([row | {"path": " ./" + row["path"].replace("\u00e9", "e\u0301")} for row in rows()])
    assert predict() == []


@pytest.mark.slow
def test_it_goes_on_from_any_byte():
    put(**{" é,": "cat"})
    predict()
    whole, expected = FILE.read_bytes(), classes()
    for length in range(whole.index(b"\r"), len(whole)):
        FILE.write_bytes(whole[:length])
        predict()
        assert classes() == expected, length


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("v3-0", "v3-f", "another classifier"),
        ("v3-", "v4-", "later cliptune"),
        (",cat,", ',"cat,', "Check the quotes"),
        ("familiarity", "Class", "two columns 'class'"),
        ("classifier", "model", "lacks one of"),
    ],
)
def test_what_cannot_be_continued_is_left_as_it_is(old, new, message):
    predict()
    FILE.write_text(text := FILE.read_text().replace(old, new, 1))
    with pytest.raises(CliptuneError, match=message):
        predict()
    assert FILE.read_text() == text


def as_fit_reads(file=FILE):
    listed = Manifest(file.absolute(), Reading()).listed()
    return {
        item.picture.name: (*item.labels, *item.guess, item.is_own_answer) for _, item in listed
    }


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ("a>sub/c", {"sub/c.png": "bird", "b.png": "'=dög"}),
        ("a>c b>a c>b", {"b.png": "bird", "a.png": "'=dög"}),
        ("a>b", {"b.png": "bird"}),
    ],
)
def test_a_row_follows_its_picture_with_its_correction(moves, expected):
    predict()
    correct(**{"class": "bird"})
    Path("sub").mkdir()
    for move in moves.split():
        old, new = move.split(">")
        Path(f"{old}.png").replace(f"{new}.png")
    corrected = Path(next(iter(expected))).name
    assert as_fit_reads()[corrected] == ("bird", "cat", False)
    assert predict() == [] and classes() == list(expected.items())


def test_a_copy_gets_a_row_of_its_own_and_fit_knows_the_uncorrected():
    predict()
    correct(**{"class": "CAT"})
    put(c="cat")
    assert predict() == ["c"]
    own = ("cat", "cat", True)
    assert as_fit_reads() == {
        "a.png": ("CAT", "cat", True),
        "b.png": ("=dög", "=dög", True),
        "c.png": own,
    }


def test_paths_start_from_a_folder_beside_the_pictures():
    predict(file=(file := Path("out/answers.csv")))
    assert file.read_text().splitlines()[1].startswith("../a.png,cat,")


@pytest.mark.parametrize(
    ("probability", "shares", "expected"),
    [
        ("0.4", ("0.4", "0.3"), "a"),
        ("", ("0.9", "0.1"), "unknown"),
        ("0,72", ("0,9", "0,8"), "a|b"),
        ("0.81", ("0.9", "0.1"), "a"),
        ("0.42", ("0.4", "0.3"), "none"),
    ],
)
def test_what_format_2_answered_is_known_from_its_ranks(probability, shares, expected):
    cells = {"probability": probability, "top1": "a", "top2": "b"}
    assert (
        guess_by_ranks(cells | {"top1probability": shares[0], "top2probability": shares[1]})
        == expected
    )
