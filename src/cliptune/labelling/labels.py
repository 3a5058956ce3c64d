"""The labels and the classes. A change is on disk before anything else hears of it."""

import json
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.classifier.label_sheet import EditableSheet, Row, version_of
from cliptune.classifier.prediction import JOINER
from cliptune.data.locating import is_file, locate
from cliptune.data.manifest import GUESS, NO_CLASS, RANDOM, REASON, labels_in_cell
from cliptune.data.names import label_key, other_labels
from cliptune.errors import CliptuneError, some_of
from cliptune.files import read_text, write_atomically
from cliptune.grouping import grouped
from cliptune.list_files import tidy

LABELS_FILE, CLASSES_FILE, CLASSES_FORMAT = "labels.csv", "classes.json", 1
STATUS, SKIPPED, NONE_OF_THESE, CONFIRMED = "status", "skipped", "none of these", "confirmed"
COLUMNS = ("path", "class", GUESS, REASON, STATUS)
SECONDS_OF_QUIET = 0.3

Answer = tuple[str, ...] | str | None  # A picture's classes, which may be none; SKIPPED; or None.


class Conflict(CliptuneError):
    """Another tab, or another program, has changed what a request took for granted."""


class Entry(NamedTuple):
    answer: Answer
    is_picked: bool
    is_confirmed: bool
    group: str


class Change(NamedTuple):
    picture: Path
    was: Answer  # As the page last saw it.
    answer: Answer
    reason: str
    guess: str
    is_undo: bool = False


class Snapshot(NamedTuple):
    """It is replaced and never changed, so other threads read it without a lock."""

    revision: int
    classes: tuple[str, ...]
    entries: Mapping[Path, Entry]  # Of the pictures that have an answer.
    multi_label: bool

    def answer(self, picture: Path) -> Answer:
        return self.entries[picture].answer if picture in self.entries else None

    @property
    def labelled(self) -> dict[Path, Entry]:
        """Those to learn from."""
        wanted = (SKIPPED,) if self.multi_label else (SKIPPED, ())
        return {one: entry for one, entry in self.entries.items() if entry.answer not in wanted}

    @property
    def counts(self) -> Counter[str]:
        return Counter(name for entry in self.labelled.values() for name in entry.answer or ())


class Labels:
    """`pictures` are the folder's, and then any others that the file has a label for."""

    def __init__(
        self, folder: Path, pictures: Sequence[Path], typed: Sequence[str], multi_label: bool
    ) -> None:
        self.folder, self._lock = folder.resolve(), threading.RLock()
        self._cells = {self._cell_of(one): _real(one) for one in pictures}
        stored = self._read_classes()
        # A class that was renamed on the page does not come back with the same command.
        new = [checked_name(name) for name in typed if name not in stored["typed"]]
        self._typed = [*stored["typed"], *new]
        classes = (*stored["classes"], *other_labels(stored["classes"], new))
        self._asks_for_several = multi_label or stored["multi_label"]
        self.now = Snapshot(0, classes, {}, multi_label)
        self._read()
        if self.missing and not self.now.entries:
            raise self._sheet.refusal(f"lists only missing pictures, such as {self.missing[0]}")
        self.pictures = list(dict.fromkeys([*self._cells.values(), *self.now.entries]))
        self._write_classes(self.now.classes)
        self._sheet.save()

    def refresh(self) -> Snapshot:
        """Takes in what a spreadsheet has saved meanwhile, and drops what could not be saved."""
        with self._lock:
            if not self._matches_the_file or self._sheet.was_changed_by_others:
                _wait_until_written(self.folder / LABELS_FILE)
                self._read()
            return self.now

    def change(self, changes: Sequence[Change]) -> None:
        """All of them, or none."""
        with self._lock:
            now = self.refresh()
            for picture, was, answer, *_ in changes:
                if now.answer(picture) != was:
                    raise Conflict(f"{picture.name} was answered elsewhere, and that answer stays.")
                self._check_known(answer if isinstance(answer, tuple) else ())
            for change in changes:
                self._enter(change)
            self._save()
            self._publish(now.classes, [change.picture for change in changes], now.entries)

    def add_class(self, name: str) -> None:
        with self._lock:
            self._set_classes((*self.refresh().classes, self._unused(name)))

    def rename_class(self, old: str, new: str, merge: bool) -> None:
        with self._lock:
            now = self.refresh()
            self._check_known([old, new] if merge else [old])
            new = new if merge else self._unused(new, but_for=old)
            for row in self._sheet.rows:
                names = _names_in(self._sheet.text(row, "class"))
                if label_key(old) in map(label_key, names):
                    names = [new if label_key(one) == label_key(old) else one for one in names]
                    self._sheet.update(row, {"class": JOINER.join(dict.fromkeys(names))})
            self._save()  # First, so that a kill here leaves only an empty class behind.
            self._set_classes([new if one == old else one for one in now.classes])

    def remove_class(self, name: str) -> None:
        with self._lock:
            if self.refresh().counts[name]:
                raise CliptuneError(f"{name} has pictures. Merge it into another class.")
            self._set_classes([one for one in self.now.classes if one != name])

    def _save(self) -> None:
        self._matches_the_file = False
        self._sheet.save()
        self._matches_the_file = True

    def _enter(self, change: Change) -> None:
        picture, was, answer, reason, guess, is_undo = change
        if picture not in self._rows:
            self._sheet.add({"path": self._cell_of(picture)})
            self._rows[picture] = [self._sheet.rows[-1]]
        values = {"class": "", STATUS: SKIPPED if answer == SKIPPED else ""}
        if answer == () and not self.now.multi_label:
            values[STATUS] = NONE_OF_THESE
        elif isinstance(answer, tuple):
            status = CONFIRMED if answer == was and not is_undo else ""
            values = {"class": JOINER.join(answer) or NO_CLASS, STATUS: status}
        values |= {GUESS: guess, REASON: reason} if was is None else {}
        for row in self._rows[picture]:
            self._sheet.update(row, values)

    def _read(self) -> None:
        sheet = EditableSheet(self.folder / LABELS_FILE, COLUMNS, needed=("path", "class"))
        if sheet.has("classifier") or sheet.has("split"):
            raise sheet.refusal("has a column `split`, or holds the answers of `predict`")
        rows = grouped(sheet.rows, lambda row: self._picture_at(sheet.text(row, "path")))
        self.missing = [picture for picture in rows if not is_file(picture)]
        self._rows = {picture: own for picture, own in rows.items() if is_file(picture)}
        self._sheet, self._matches_the_file = sheet, False
        cells = (sheet.text(row, "class") for row in sheet.rows)
        has_several = any(re.search(r"\S\s*\|\s*\S", cell) for cell in cells)
        self.now = self.now._replace(multi_label=self._asks_for_several or has_several)
        self._publish(self.now.classes, self._rows, {})
        self._matches_the_file = True

    def _publish(
        self, classes: Sequence[str], changed: Iterable[Path], others: Mapping[Path, Entry]
    ) -> None:
        spelled = {label_key(name): name for name in classes}
        entries = {**others, **{one: self._entry(self._rows[one], spelled) for one in changed}}
        entries = {one: entry for one, entry in entries.items() if entry.answer is not None}
        classes = tuple(spelled.values())
        self.now = Snapshot(self.now.revision + 1, classes, entries, self.now.multi_label)

    def _entry(self, rows: list[Row], spelled: dict[str, str]) -> Entry:
        """A class that only the file has is added to `spelled`."""
        sheet, first = self._sheet, rows[0]
        names = [name for row in rows for name in _names_in(sheet.text(row, "class"))]
        keys = {label_key(name): name for name in names if label_key(name) not in ("", NO_CLASS)}
        if len(keys) > 1 and not self.now.multi_label:
            raise CliptuneError(
                f"{self.folder / LABELS_FILE} gives {sheet.text(first, 'path')} several classes: "
                f"{some_of(keys.values())}. Keep one, or add --multi-label."
            )
        status = sheet.text(first, STATUS).lower()
        answer: Answer = SKIPPED if status == SKIPPED else None
        if names or status == NONE_OF_THESE:
            answer = tuple(sorted(spelled.setdefault(*pair) for pair in keys.items()))
        is_picked = sheet.text(first, REASON).lower() not in (RANDOM, "")
        group = sheet.text(first, "group") if sheet.has("group") else ""
        return Entry(answer, is_picked, status == CONFIRMED, group)

    def _check_known(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self.now.classes]:
            raise Conflict(f"There is no class {unknown[0]} any more.")

    def _unused(self, name: str, but_for: str = "") -> str:
        name = checked_name(name)
        if label_key(name) in (label_key(one) for one in self.now.classes if one != but_for):
            raise CliptuneError(f"There is a class {name} already.")
        return name

    def _set_classes(self, classes: Sequence[str]) -> None:
        self._write_classes(classes := tuple(dict.fromkeys(classes)))
        self._publish(classes, self._rows, {})

    def _read_classes(self) -> dict[str, Any]:
        file = self.folder / CLASSES_FILE
        stored: dict[str, Any] = {"classes": [], "typed": [], "multi_label": False}
        try:
            found = json.loads(read_text(file)) if file.exists() else stored | {"format": 1}
            if found["format"] > CLASSES_FORMAT:
                raise CliptuneError(f"{file} was written by a later cliptune. Upgrade to go on.")
            return {key: found[key] for key in stored}
        except (ValueError, LookupError, TypeError) as error:
            raise CliptuneError(
                f"{file} is damaged, or was not written by `label`. Move it away; the labels are "
                f"in {LABELS_FILE}."
            ) from error

    def _write_classes(self, classes: Sequence[str]) -> None:
        stored = {"classes": classes, "typed": self._typed, "multi_label": self._asks_for_several}
        text = json.dumps({"format": CLASSES_FORMAT, **stored}, indent=1)
        write_atomically(self.folder / CLASSES_FILE, text + "\n")

    def _cell_of(self, picture: Path) -> str:
        """From the file's folder, so that the two can be moved together."""
        cell = f"{_way_to(picture.parent, self.folder)}/{picture.name}"
        return cell.encode(errors="backslashreplace").decode()

    def _picture_at(self, cell: str) -> Path:
        return self._cells.get(cell) or _real(locate(cell, self.folder))


def checked_name(name: str) -> str:
    """One that `fit` will read back from the file as this one class."""
    name = tidy(name)
    if _names_in(name) != [name] or label_key(name) in ("", NO_CLASS):
        raise CliptuneError(
            f"{name!r} cannot be a class, as a table reads it as no label or as several. Word it "
            "differently, without | or ;."
        )
    return name


def _wait_until_written(file: Path) -> None:
    """Some programs empty a file and then fill it. Half of it must not be taken for all."""
    while True:
        before = version_of(file)
        time.sleep(SECONDS_OF_QUIET)
        if version_of(file) == before:
            break
    if file.exists() and not file.stat().st_size:
        raise CliptuneError(f"{file} is empty. Save it again, or delete it to start afresh.")


def _names_in(cell: str) -> list[str]:
    return [tidy(name) for one in labels_in_cell(tidy(cell)) for name in re.split("[|;]", one)]


@cache
def _real_folder(folder: Path) -> Path:
    return folder.resolve()


def _real(picture: Path) -> Path:
    return _real_folder(picture.parent) / picture.name


@cache
def _way_to(folder: Path, start: Path) -> str:
    return Path(os.path.relpath(_real_folder(folder), start)).as_posix()
