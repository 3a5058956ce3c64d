"""The commands under Windows' drives and locks, which are emulated."""

import csv
from pathlib import Path

import pytest

from pages import CLASSES, copy_pictures, truth
from windows import held_open, other_drive

TOY = "--backbone", "toy"


@pytest.fixture
def photos(tmp_path, sketches, monkeypatch):
    """They are on D:, and the working folder is on C:."""
    (tmp_path / "c").mkdir()
    monkeypatch.chdir(tmp_path / "c")
    with other_drive(folder := copy_pictures(sketches, tmp_path / "d", each=4)):
        yield folder


def pictures_in(table):
    with Path(table).open(newline="", encoding="utf-8-sig") as file:
        return [Path(row["path"]).resolve() for row in csv.DictReader(file)]


@pytest.mark.slow
def test_from_suggestions_to_answers_with_the_pictures_on_another_drive(cli, photos):
    assert cli("suggest", photos, "--count", 9, "--classes", *CLASSES, *TOY).code == 0
    suggested = pictures_in("labels.csv")
    assert len(suggested) == 9 and {*suggested} < {*photos.iterdir()}
    rows = "".join(f"{picture},{truth(picture.name)}\n" for picture in suggested)
    Path("labels.csv").write_text(f"path,class\n{rows}")
    assert cli("fit", "labels.csv", "--pool", photos, "--output", "mine", *TOY).code == 0
    for _ in range(2):
        assert cli("predict", photos, "--classifier", "mine", "--output", "answers.csv").code == 0
        assert sorted(pictures_in("answers.csv")) == sorted(photos.iterdir())


def test_a_fit_whose_table_is_open_in_excel_stays_whole(cli, photos):
    command = "fit", photos, "--output", "mine", *TOY, "--classes"
    assert cli(*command, *CLASSES).code == 0
    before = {file: file.read_bytes() for file in Path("mine").iterdir()}
    with held_open("mine/predictions.csv"):
        done = cli(*command, *CLASSES[:2], "--overwrite")
    assert done.code == 1 and "predictions.csv" in done.err and "close it" in done.err
    assert {file: file.read_bytes() for file in Path("mine").iterdir()} == before
