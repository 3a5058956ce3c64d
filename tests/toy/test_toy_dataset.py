import logging
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliptune.data import toy_pictures
from cliptune.data.toy_pictures import COLOURS, SHAPES, STYLES, draw, toy_folder
from cliptune.engine import DATASET_REGISTRY
from cliptune.errors import CliptuneError


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.png")}


@pytest.fixture
def toy(tmp_path, caplog):
    dataset = SimpleNamespace(ROOT=str(tmp_path / "absent"), NUM_SHOTS=-1)
    return DATASET_REGISTRY.get("Toy")(SimpleNamespace(SEED=1, DATASET=dataset))


def test_each_split_holds_its_share_of_every_class(toy):
    assert toy.root == toy_folder()
    for data, count in [(toy.train_x, 16), (toy.val, 4), (toy.test, 20)]:
        assert Counter(datum.label for datum in data) == dict.fromkeys(range(10), count)
        assert all(Path(datum.impath).parent.name == datum.classname for datum in data)
    assert toy.read(toy.test[0]).size == (96, 96)


def test_it_is_marked_as_a_toy_without_a_warning(toy, caplog):
    assert not toy.official
    assert "generated toy pictures" in toy.notes[0]
    assert all(record.levelno < logging.WARNING for record in caplog.get_records("setup"))


def test_no_picture_is_repeated_within_or_between_splits():
    assert len(set(contents(toy_folder()).values())) == 400


@pytest.mark.slow
def test_racing_processes_get_the_same_whole_folder(tmp_path, monkeypatch):
    expected = contents(toy_folder())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    count = (
        "from cliptune.data.toy_pictures import toy_folder;"
        "print(len(list(toy_folder().rglob('*.png'))))"
    )
    racers = [subprocess.Popen([sys.executable, "-c", count], stdout=subprocess.PIPE) for _ in "ab"]
    assert [int(racer.communicate()[0]) for racer in racers] == [400, 400]
    assert contents(toy_folder()) == expected


def test_an_interrupted_drawing_leaves_no_folder(tmp_path, monkeypatch):
    def draw_until_the_stars(shape, *rest):
        if shape == "star":
            raise KeyboardInterrupt
        return draw(shape, *rest)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(toy_pictures, "draw", draw_until_the_stars)
    with pytest.raises(KeyboardInterrupt):
        toy_folder()
    assert not any(entry.is_dir() for entry in (tmp_path / "cliptune").iterdir())


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(CliptuneError, match=r"Cannot write .*file"):
        toy_folder()


@given(st.tuples(*(st.sampled_from(list(of)) for of in (SHAPES, STYLES, COLOURS))), st.integers())
def test_a_picture_depends_only_on_its_subject_and_seed(subject, seed):
    assert draw(*subject, Random(seed)) == draw(*subject, Random(seed))
    assert draw(*subject, Random(seed)) != draw(*subject, Random(abs(seed) + 1))
