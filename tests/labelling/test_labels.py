"""The label file of the page: what it keeps, and what `fit` reads of it."""

import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cliptune import CliptuneError
from cliptune.classifier import label_sheet
from cliptune.data.collection import read_inputs
from cliptune.data.manifest import Reading
from cliptune.labelling.labels import SKIPPED, Change, Conflict, Labels
from pages import CLASSES, classes_on_disk, rows_of


@pytest.fixture
def open_labels(photos, tmp_path):
    def opened(typed=CLASSES, multi_label=False, folder="mine"):
        return Labels(tmp_path / folder, sorted(photos.iterdir()), typed, multi_label)

    return opened


def give(labels, index, answer, reason="random"):
    picture = labels.pictures[index]
    labels.change([Change(picture, labels.now.answer(picture), answer, reason, "")])


def as_fit_reads(labels):
    reading = Reading(labels.now.classes, multi_label=labels.now.multi_label)
    inputs = read_inputs(labels.folder / "labels.csv", reading)
    names = inputs.classes.labels
    return {
        item.picture.resolve(): (tuple(sorted(names[at] for at in item.labels)), item.is_picked)
        for item in inputs.train
    }


@pytest.mark.parametrize("several", [False, True])
def test_every_kind_of_answer_comes_back_and_fit_reads_the_same(open_labels, several):
    labels = open_labels(multi_label=several)
    answers = [("circle",), ("cross", "star")[: 1 + several], (), SKIPPED, ("star",)]
    for index, answer in enumerate(answers):
        give(labels, index, answer, "unsure" if index else "random")
    give(labels, 4, None)
    again = open_labels(typed=[])
    assert [again.now.answer(one) for one in again.pictures[:5]] == [*answers[:4], None]
    assert (again.now.classes, again.now.multi_label) == (tuple(CLASSES), several)
    expected = {one: entry[:2] for one, entry in again.now.labelled.items()}
    assert as_fit_reads(again) == expected and len(expected) == 2 + several


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.text("ab =-'\",;|[]0.#\n\té", max_size=6) | st.sampled_from(["None", "N/A", "1 000"]))
def test_a_name_is_refused_or_comes_back_from_the_file_as_that_class(open_labels, tmp_path, name):
    shutil.rmtree(tmp_path / "mine", ignore_errors=True)
    labels = open_labels()
    try:
        labels.add_class(name)
    except CliptuneError:
        assert open_labels().now.classes == tuple(CLASSES)
        return
    give(labels, 0, added := labels.now.classes[-1:])
    assert not rows_of(labels.folder)[0]["class"].startswith(("=", "-"))
    assert open_labels().now.answer(labels.pictures[0]) == added
    assert as_fit_reads(labels) == {labels.pictures[0]: (added, False)}


def test_renaming_and_merging_reach_the_file_and_outlast_the_same_command(open_labels):
    labels = open_labels(multi_label=True)
    give(labels, 0, ("circle", "cross"))
    give(labels, 1, ("star",))
    labels.rename_class("star", "Sun", merge=False)
    labels.rename_class("cross", "circle", merge=True)
    assert list(classes_on_disk(labels.folder).values()) == ["circle", "Sun"]
    assert open_labels([*CLASSES, "heart"]).now.classes == ("circle", "Sun", "heart")
    for edit, said in (
        (lambda: labels.rename_class("circle", "sun", merge=False), "already"),
        (lambda: labels.remove_class("Sun"), "has pictures"),
        (lambda: give(labels, 2, ("star",)), "no class star"),
    ):
        with pytest.raises(CliptuneError, match=said):
            edit()


def test_an_answer_from_elsewhere_stays_and_then_nothing_of_the_request_is_taken(open_labels):
    give(labels := open_labels(), 1, ("star",))
    with pytest.raises(Conflict):
        labels.change([Change(one, None, ("cross",), "", "") for one in labels.pictures[:2]])
    assert (
        list(classes_on_disk(labels.folder).values()) == ["star"] and len(labels.now.entries) == 1
    )


def test_a_label_that_could_not_be_written_is_not_taken_later(open_labels, monkeypatch):
    labels = open_labels()

    def fail(*_):
        raise CliptuneError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(CliptuneError):
        patch.setattr(label_sheet, "write_atomically", fail)
        give(labels, 0, ("star",))
    give(labels, 1, ("cross",))
    assert list(classes_on_disk(labels.folder).values()) == ["cross"]


def test_what_a_spreadsheet_saves_meanwhile_is_kept(open_labels):
    give(labels := open_labels(), 0, ("circle",))
    first, second = (f"..\\photos\\{one.name}" for one in labels.pictures[:2])
    text = f"My labels\r\nPath;Class;Who\r\n{first};STAR;me\r\n\r\n{second};heart;you\r\n"
    (labels.folder / "labels.csv").write_text(text, "utf-8-sig")
    give(labels, 2, ("cross",))
    assert [entry.answer for entry in labels.now.entries.values()] == [
        ("star",),
        ("heart",),
        ("cross",),
    ]
    assert f"{second};heart;you" in (labels.folder / "labels.csv").read_text()


def test_a_file_that_another_program_is_still_writing_is_not_replaced(open_labels):
    give(labels := open_labels(), 0, ("circle",))
    file = labels.folder / "labels.csv"
    text = file.read_text().replace(",circle,", ",star,")
    with file.open("w") as theirs:
        with pytest.raises(CliptuneError, match="is empty"):
            labels.refresh()
        theirs.write(text[:10])
        theirs.flush()
        labels.refresh()
        theirs.write(text[10:])
    give(labels, 1, ("cross",))
    assert list(classes_on_disk(labels.folder).values()) == ["star", "cross"]


def test_a_confirmation_can_be_undone(open_labels):
    labels, found = open_labels(), []
    give(labels, 0, ("star",))
    for is_undo in (False, True):
        labels.change([Change(labels.pictures[0], ("star",), ("star",), "", "", is_undo)])
        found.append(rows_of(labels.folder)[0]["status"])
    assert found == ["confirmed", ""]


def test_labels_follow_a_moved_project_and_those_of_missing_pictures_stay(
    open_labels, photos, tmp_path
):
    labels, odd = open_labels(), photos / os.fsdecode(b"z\xff =.png")
    labels.pictures[0].rename(odd)
    labels = open_labels()
    give(labels, -1, ("circle",))
    give(labels, 0, ("star",))
    labels.pictures[0].unlink()
    moved = tmp_path / "moved"
    for name in ("photos", "mine"):
        shutil.move(tmp_path / name, moved / name)
    again = Labels(moved / "mine", sorted((moved / "photos").iterdir()), [], False)
    assert list(again.now.labelled) == [moved / "photos" / odd.name] and len(again.missing) == 1
    give(again, 3, ("cross",))
    assert len(classes_on_disk(moved / "mine")) == 3
    shutil.rmtree(moved / "photos")
    with pytest.raises(CliptuneError, match="only missing pictures"):
        Labels(moved / "mine", [], [], False)


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("labels.csv", "path,class\n{0},a\n{0},b\n", "several classes"),
        ("labels.csv", "path,class,split\n{0},a,test\n", "column `split`"),
        ("labels.csv", "name,age\nx,3\n", "lacks one of the columns"),
        ("classes.json", '["a", "b"]', "not written by `label`"),
        ("classes.json", '{{"format": 2}}', "later cliptune"),
    ],
)
def test_a_file_that_is_not_understood_is_left_alone(
    open_labels, photos, tmp_path, file, text, said
):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / file).write_text(text := text.format(next(photos.iterdir())))
    with pytest.raises(CliptuneError, match=said):
        open_labels()
    assert (tmp_path / "mine" / file).read_text() == text


def test_joined_names_in_the_file_turn_several_labels_on_while_they_are_there(
    open_labels, photos, tmp_path
):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/labels.csv").write_text(f"path,class\n{next(photos.iterdir())},star|cross\n")
    assert open_labels().now.multi_label
    (tmp_path / "mine/labels.csv").write_text(f"path,class\n{next(photos.iterdir())},star;\n")
    assert not open_labels().now.multi_label
