"""files.py on Windows, which is emulated."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from cliptune.errors import CliptuneError
from cliptune.files import content_digest, relative_path, write_atomically, write_files
from windows import held_open, other_drive


def test_a_path_on_another_drive_is_given_whole(tmp_path):
    picture, output = tmp_path / "photos/cat/1.png", tmp_path / "mine"
    assert relative_path(picture, output) == "../photos/cat/1.png"
    with other_drive(tmp_path / "photos"):
        assert relative_path(picture, output) == picture.as_posix()
        assert relative_path(picture, tmp_path / "photos") == "cat/1.png"


def test_a_file_that_is_open_elsewhere_is_named_and_none_of_its_set_is_replaced(tmp_path):
    files = [tmp_path / name for name in ("classifier.pt", "predictions.csv")]
    write_files(dict.fromkeys(files, "old"))
    for written in (files, files[1:]):
        with held_open(files[1]), pytest.raises(CliptuneError) as refusal:
            write_files(dict.fromkeys(written, "new"))
        assert "predictions.csv" in str(refusal.value) and "close it" in str(refusal.value)
        assert "room" not in str(refusal.value)
        assert [file.read_text() for file in tmp_path.iterdir()] == ["old", "old"]


def test_a_file_that_is_open_for_a_moment_is_waited_for(tmp_path):
    (file := tmp_path / "labels.csv").write_text("old")
    with held_open(file, tries=2):
        write_atomically(file, "new")
    assert file.read_text() == "new"


@pytest.mark.parametrize("frozen", ["st_ctime_ns", "st_mtime_ns"])
def test_a_picture_that_is_overwritten_at_the_same_size_gets_a_new_digest(
    tmp_path, monkeypatch, frozen
):
    """Windows' ctime is the time of creation, and a copy on Linux may keep its mtime."""
    picture, digests = tmp_path / "1.png", set()
    for moment, content in enumerate((b"cat", b"dog"), start=1):
        picture.write_bytes(content)
        times = {"st_ctime_ns": moment, "st_mtime_ns": moment, frozen: 0}
        status = SimpleNamespace(st_ino=1, st_size=3, **times)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "stat", lambda _, status=status: status)
            digests.add(content_digest(picture))
    assert len(digests) == 2
