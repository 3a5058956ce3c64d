"""The label file of the page: what it keeps, and what `fit` reads of it."""

import csv
import json
import os
import shutil
from contextlib import suppress
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cliptune import CliptuneError
from cliptune.data.collection import read_inputs
from cliptune.data.folders.locating import checksum_of
from cliptune.data.labels import labels as labels_module
from cliptune.data.labels import sheet
from cliptune.data.labels.cells import SKIPPED
from cliptune.data.labels.labels import Change, Conflict, Labels
from cliptune.data.tables.manifest import Reading
from pages import CLASSES, classes_on_disk, rows_of
from windows import other_drive


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Labels never decode a picture, so any bytes will do. All have one size."""
    monkeypatch.setattr(labels_module, "SECONDS_OF_QUIET", 0)
    monkeypatch.setattr(labels_module, "SECONDS_BETWEEN_TRIES", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    (folder := tmp_path / "photos").mkdir()
    for number in range(8):
        (folder / f"{number}.png").write_text(f"picture {number}")
    return folder


@pytest.fixture
def open_labels(photos, tmp_path):
    def opened(typed=CLASSES, multi_label=False, pictures=photos):
        return Labels(tmp_path / "mine", sorted(pictures.rglob("*.png")), typed, multi_label)

    return opened


def give(labels, index, answer, reason="random", guess=None, **more):
    picture = labels.pictures[index]
    labels.change(
        [Change(picture, labels.refresh().answer(picture), answer, reason, guess, **more)]
    )


def answers(labels):
    return {one.name: entry.answer for one, entry in labels.refresh().entries.items()}


def save(labels, rows, **classes):
    """As a spreadsheet does. `p3="star"` edits the row of 3.png."""
    with (labels.folder / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            name = f"p{row['path'].rpartition('/')[2].removesuffix('.png')}"
            writer.writerow(row | {"class": classes.get(name, row["class"])})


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
    given = [("circle",), ("cross", "star")[: 1 + several], (), SKIPPED, ("star",)]
    for index, answer in enumerate(given):
        give(labels, index, answer, "unsure" if index else "random")
    give(labels, 4, None)
    again = open_labels(typed=[])
    assert [again.now.answer(one) for one in again.pictures[:5]] == [*given[:4], None]
    assert (again.now.classes, again.now.multi_label) == (tuple(CLASSES), several)
    expected = {one: (entry.answer, entry.is_picked) for one, entry in again.now.labelled.items()}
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
        labels.change([Change(one, None, ("cross",), "", None) for one in labels.pictures[:2]])
    assert (
        list(classes_on_disk(labels.folder).values()) == ["star"] and len(labels.now.entries) == 1
    )


def test_a_label_is_taken_exactly_if_the_journal_has_it(open_labels, monkeypatch):
    labels = open_labels()

    def fail(*_):
        raise CliptuneError("It is open in another program.")

    with monkeypatch.context() as patch:
        patch.setattr(sheet, "write_atomically", fail)
        give(labels, 0, ("star",))
        assert "safe in journal.jsonl" in labels.refresh().notices[0]
        assert classes_on_disk(labels.folder) == {} and len(as_fit_reads(labels)) == 1
        patch.setattr(type(labels._journal), "_write", fail)
        with pytest.raises(CliptuneError):
            give(labels, 1, ("cross",))
    assert not labels.refresh().notices and classes_on_disk(labels.folder) == {"0.png": "star"}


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
        assert "is empty" in labels.refresh().notices[0]
        theirs.write(text[:10])
        theirs.flush()
        labels.refresh()
        theirs.write(text[10:])
    give(labels, 1, ("cross",))
    assert list(classes_on_disk(labels.folder).values()) == ["star", "cross"]


def test_only_a_first_answer_brings_its_reason_and_its_guess(open_labels):
    give(labels := open_labels(), 0, SKIPPED, "random", ("star",))
    give(labels, 0, ("cross",), "chosen", ("circle",))
    for answer, is_undo in ((("star",), False), (None, False), (("star",), True)):
        give(labels, 0, answer, "unsure", ("cross",), is_undo=is_undo)
    assert labels.now.entries[labels.pictures[0]][:3] == (("star",), "chosen", ("circle",))


def test_a_folder_of_the_third_release_goes_on_though_its_file_is_saved_again(
    open_labels, tmp_path
):
    (folder := tmp_path / "mine").mkdir()
    stored = {"format": 1, "classes": ["NA", "sun"], "typed": CLASSES, "multi_label": False}
    (folder / "classes.json").write_text(json.dumps(stored))
    old = "path,class,guess,reason,status\n../photos/0.png,sun,NA,random,confirmed\n"
    (folder / "labels.csv").write_text(old := f"{old}../photos/1.png,NA,,,\n")
    labels = open_labels()
    first = ("sun",), "random", ("NA",), True, ""
    assert list(labels.now.entries.values()) == [first, (("NA",), "chosen", None, False, "")]
    give(labels, 0, ("NA",))
    (folder / "labels.csv").write_text(old)
    assert list(answers(labels).values()) == [("NA",)] * 2 and labels.now.classes == ("NA", "sun")


def test_a_confirmation_can_be_undone(open_labels):
    labels, found = open_labels(), []
    give(labels, 0, ("star",))
    for more in ({}, {"confirms": True}, {}, {"is_undo": True}):
        give(labels, 0, ("star",), **more)
        found.append(rows_of(labels.folder)[0]["status"])
    assert found == ["", "confirmed", "confirmed", ""]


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
    assert list(again.now.labelled) == [moved / "photos" / odd.name]
    assert "gone, or their content has changed" in again.now.notices[0]
    give(again, 3, ("cross",))
    assert len(classes_on_disk(moved / "mine")) == 3
    shutil.rmtree(moved / "photos")
    with pytest.raises(CliptuneError, match="only for pictures that are gone"):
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


def test_joined_names_in_the_file_turn_several_labels_on_while_they_are_there(open_labels):
    give(labels := open_labels(), 0, ("star",))
    save(labels, rows_of(labels.folder), p0="star|cross")
    assert open_labels().now.multi_label
    save(labels, rows_of(labels.folder), p0="star;")
    assert not open_labels().now.multi_label


def test_a_stale_save_brings_its_edits_and_undoes_nothing(open_labels):
    labels = open_labels()
    for index in range(4):
        give(labels, index, ("star",))
    stale = rows_of(labels.folder)
    for index in (0, 1, 4):
        give(labels, index, ("cross",))
    labels.rename_class("star", "sun", merge=False)
    save(labels, stale, p1="circle", p2="circle")
    expected = {"0.png": "cross", "1.png": "cross", "2.png": "circle", "3.png": "sun"}
    expected["4.png"] = "cross"
    assert {one.name: names[0] for one, (names, _) in as_fit_reads(labels).items()} == expected
    [notice] = labels.refresh().notices
    assert "0.png is cross, not sun" in notice and "1.png is cross, not circle" in notice
    assert classes_on_disk(labels.folder) == expected and "star" not in labels.now.classes
    save(labels, stale, p2="cross", p3="")  # The spreadsheet is still open, and edits again.
    assert answers(labels)["2.png"] == ("cross",) and "3.png" not in answers(labels)
    save(labels, stale)  # This may as well be an older copy.
    assert answers(labels)["2.png"] == ("cross",) and "2.png is cross" in labels.now.notices[0]
    save(labels, rows_of(labels.folder), p0="sun")
    assert answers(labels)["0.png"] == ("sun",) and not labels.now.notices


@pytest.mark.parametrize("name", ["labels.csv", "journal.jsonl"])
@pytest.mark.parametrize("is_running", [False, True])
def test_either_file_may_go(name, is_running, open_labels):
    give(labels := open_labels(), 0, ("star",), "unsure", ("cross",))
    (labels.folder / name).unlink()
    give(labels if is_running else open_labels(), 1, ("cross",))
    first, _ = open_labels().now.entries.values()
    assert first[:3] == (("star",), "unsure", ("cross",)) and len(rows_of(labels.folder)) == 2


def test_a_row_added_or_copied_by_hand_is_no_random_picture(open_labels):
    give(labels := open_labels(), 0, ("star",))
    [row] = rows_of(labels.folder)
    added = {"path": "../photos/1.png", "class": "cross"}
    save(labels, [row, added, row | {"path": "../photos/2.png", "class": "circle"}])
    expected = [(("star",), False), (("cross",), True), (("circle",), True)]
    assert list(as_fit_reads(labels).values()) == expected
    assert [(one.answer, one.is_picked) for one in labels.refresh().entries.values()] == expected


def test_a_replaced_picture_has_no_label_until_its_checksum_is_emptied(open_labels, photos):
    labels = open_labels()
    give(labels, 0, ("star",)), give(labels, 1, ("cross",))
    for index in (0, 2):
        (photos / f"{index}.png").write_text("another picture" * (index + 1))
        with pytest.raises(Conflict, match="replaced"):
            give(labels, index, ("circle",))
    labels = open_labels()
    assert answers(labels) == {"1.png": ("cross",)}
    assert "0.png" in labels.now.notices[0] and len(as_fit_reads(labels)) == 1
    save(labels, [row | {"checksum": ""} for row in rows_of(labels.folder)])
    assert answers(labels)["0.png"] == ("star",) and not labels.now.notices


def test_copies_share_one_label(open_labels, photos):
    for name in "89":
        shutil.copy(photos / "0.png", photos / f"{name}.png")
    give(labels := open_labels(), 0, ("star",))
    give(labels, 8, ("star",)), give(labels, 8, None, is_undo=True)
    assert answers(labels) == {"0.png": ("star",)}
    with pytest.raises(Conflict, match="is a copy"):
        give(labels, 9, ("cross",))
    give(labels, 9, ("cross",))
    assert set(answers(open_labels()).values()) == {("cross",)}


def test_a_second_project_is_refused_and_changes_nothing(open_labels, tmp_path):
    give(labels := open_labels(), 0, ("star",))
    (other := tmp_path / "other").mkdir()
    (other / "0.png").write_text("something else")
    before = {file: file.read_bytes() for file in labels.folder.iterdir()}
    for asked in ({"pictures": other}, {}):
        with pytest.raises(CliptuneError, match="another project"):
            open_labels(["clean", "dirty"], **asked)
    with pytest.raises(CliptuneError, match="another project"):
        open_labels([], pictures=other)
    assert {file: file.read_bytes() for file in labels.folder.iterdir()} == before
    assert len(open_labels(pictures=other).pictures) == 2


def test_a_class_keeps_its_key_and_its_first_name(open_labels):
    labels = open_labels()
    labels.rename_class("circle", "star", merge=True)
    labels.rename_class("cross", "plus", merge=False)
    labels.add_class("heart")
    now = open_labels().now
    assert now.keys == {"plus": 1, "star": 2, "heart": 0} and now.first_names["plus"] == "cross"


def test_the_pictures_may_be_on_another_drive(open_labels, photos):
    with other_drive(photos):
        give(labels := open_labels(), 0, ("star",))
        assert rows_of(labels.folder)[0]["path"] == str(photos / "0.png")
        assert list(as_fit_reads(labels)) == list(open_labels().now.entries) == [photos / "0.png"]


class Sitting:
    """A user at random. `truth` has each acknowledged answer, by the picture's content."""

    def __init__(self, random, open_labels, photos):
        self.random, self.open, self.photos = random, open_labels, photos
        self.labels, self.truth, self.steps, self.made = open_labels(), {}, [], 0
        self.file, self.copies = self.labels.folder / "labels.csv", []
        self.set(photos / "0.png", ("star",))  # It stays, or all might be gone.

    def any_picture(self):
        return self.random.choice(sorted(set(self.photos.rglob("*.png")) - {self.photos / "0.png"}))

    def fresh(self):
        self.made += 1
        return self.made

    def set(self, picture, answer, **more):
        was = self.labels.refresh().answer(picture)
        with suppress(Conflict):  # The file has changed under the page.
            self.labels.change([Change(picture, was, answer, "random", None, **more)])
            self.truth[picture.read_text()] = answer
            return picture, was

    def label(self):
        answer = self.random.choice([SKIPPED, *((one,) for one in self.labels.now.classes)])
        self.steps += filter(None, [self.set(self.any_picture(), answer)])

    def edit_the_file(self):
        self.labels.close()
        rows = rows_of(self.labels.folder)
        row, name = self.random.choice(rows), self.random.choice(self.labels.now.classes)
        picture = self.labels.folder / row["path"]
        if checksum_of(picture) == row["checksum"]:
            row["class"], self.truth[picture.read_text()] = name, (name,)
            save(self.labels, rows)
            self.labels.refresh()

    def undo(self):
        if self.steps:
            self.set(*self.steps.pop(), is_undo=True)

    def rename(self):
        old, new = self.random.sample(self.labels.now.classes, 2)
        new = new if (merge := self.random.random() < 0.3) else f"class {self.fresh()}"
        self.labels.rename_class(old, new, merge)
        self.truth = {one: (new,) if own == (old,) else own for one, own in self.truth.items()}
        if merge:
            self.labels.add_class(old)

    def move(self):
        (folder := self.photos / f"day {self.random.randrange(2)}").mkdir(exist_ok=True)
        self.any_picture().rename(folder / f"moved {self.fresh()}.png")

    def exchange(self):
        if (first := self.any_picture()) != (second := self.any_picture()):
            first.rename(aside := self.photos / "aside")
            second.rename(first), aside.rename(second)

    def replace(self):
        self.any_picture().write_text(f"new picture {self.fresh()}")

    def open_a_spreadsheet(self):
        self.copies += [self.file.read_bytes()] if self.file.exists() else []

    def save_a_stale_copy(self):
        if self.copies:
            self.file.write_bytes(self.random.choice(self.copies))

    def remove_the_file(self):
        self.file.unlink(missing_ok=True)

    def kill(self):
        with self.file.with_name("journal.jsonl").open("a") as journal:
            journal.write('\n{"format": 1, "revision": 9999, "entries": {"sha-'[: self.fresh() * 7])
        self.labels = self.open()

    def expected(self):
        found = {one: self.truth.get(one.read_text()) for one in self.photos.rglob("*.png")}
        return {picture: answer for picture, answer in found.items() if answer}


@pytest.mark.parametrize("seed", [*range(30), 103, 121])  # The last two found faults.
def test_after_any_sitting_every_acknowledged_label_is_on_its_own_picture(
    seed, open_labels, photos
):
    user = Sitting(random := Random(seed), open_labels, photos)
    acts = [user.undo, user.rename, user.move, user.exchange, user.replace, user.kill]
    acts += [
        user.open_a_spreadsheet,
        user.save_a_stale_copy,
        user.remove_the_file,
        user.edit_the_file,
    ]
    for act in random.choices([*acts, *[user.label] * 5], k=50):
        act()
    if not user.file.exists():
        user.labels.close()
    labelled = {one: answer for one, answer in user.expected().items() if answer != SKIPPED}
    assert {one: names for one, (names, _) in as_fit_reads(user.labels).items()} == labelled
    now = open_labels().now
    assert {one: entry.answer for one, entry in now.entries.items()} == user.expected()
    assert now.classes == user.labels.now.classes
