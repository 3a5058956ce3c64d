"""`suggest`'s file, as `fit` reads it after the pictures have moved."""

from data.helpers import put

from cliptune.data.folders.locating import checksum_of
from cliptune.data.labels.suggestions_file import SuggestionsFile
from cliptune.data.tables.manifest import Manifest, Reading


def as_fit_reads(file):
    listed = Manifest(file, Reading()).listed()
    return {item.picture.name: (*item.labels, item.is_picked) for _, item in listed}


def test_its_labels_follow_their_pictures_and_never_go_to_another(tmp_path, caplog):
    a, b, c, d = pictures = [tmp_path / f"photos/{name}.png" for name in "abcd"]
    for picture in pictures:
        put(picture.parent, picture.name, content=picture.name)
    file = tmp_path / "out/labels.csv"
    SuggestionsFile(file, pictures, {}).save_with((one, "random", one.stem) for one in (a, b, c))
    text = file.read_text()
    for name in "abc":
        text = text.replace(f"{name}.png,", f"{name}.png,class {name}")
    file.write_text(f"{text}../photos/d.png,by hand\n")
    a.rename(put(tmp_path, "sorted/e.png") / "sorted/e.png"), b.rename(a), c.write_text("another")
    expected = {
        "e.png": ("class a", False),
        "a.png": ("class b", False),
        "d.png": ("by hand", True),
    }
    assert as_fit_reads(file) == expected and "changed: ../photos/c.png" in caplog.text
    SuggestionsFile(file, [a, c, d], {}).save_with([])
    assert "../sorted/e.png,class a" in file.read_text() and as_fit_reads(file) == expected


def test_a_fits_labels_are_carried_by_their_content(tmp_path):
    picture = put(tmp_path, "old.png") / "old.png"
    example = {"path": "old.png", "class": "cat", "split": "train", "group": "", "picked": False}
    results = {"root": str(tmp_path), "examples": [example | {"checksum": checksum_of(picture)}]}
    picture.rename(tmp_path / "new.png"), picture.write_text("another")
    for _ in range(2):
        SuggestionsFile(tmp_path / "labels.csv", [], results).save_with([])
    assert as_fit_reads(tmp_path / "labels.csv") == {"new.png": ("cat", False)}
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 2
