"""The labels and the classes of one project. A change is on disk before anything hears of it."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.data.folders.locating import checksum_of, real_path
from cliptune.data.names import label_key, other_labels
from cliptune.errors import CliptuneError, some_of
from cliptune.list_files import tidy

from .cells import SKIPPED, Answer, names_in_cell
from .journal import JOURNAL_FILE, Entry, Journal
from .labels_file import LABELS_FILE, LabelsFile
from .migrations import CLASSES_FILE
from .sheet import version_of

logger = logging.getLogger(__name__)

SECONDS_OF_QUIET, SECONDS_BETWEEN_TRIES = 0.3, 2.0


class Conflict(CliptuneError):
    """Another tab, or another program, has changed what a request took for granted."""


class Gone(Conflict):
    def __init__(self, picture: Path) -> None:
        super().__init__(
            f"{picture.name} has been moved, replaced or removed since the page started. Start "
            "`cliptune label` again; every label is kept."
        )
        self.picture = picture


class Change(NamedTuple):
    picture: Path
    was: Answer  # As the page last saw it.
    answer: Answer
    reason: str
    guess: tuple[str, ...] | None
    is_undo: bool = False
    confirms: bool = False


@dataclass(frozen=True)
class Snapshot:
    """It is replaced and never changed, so other threads read it without a lock."""

    revision: int
    classes: tuple[str, ...]
    entries: Mapping[Path, Entry]  # Of the pictures that have an answer; the latest comes last.
    multi_label: bool
    keys: Mapping[str, int]  # A class keeps its own, whatever happens to the others.
    first_names: Mapping[str, str]  # What each class was called before any renaming.
    notices: tuple[str, ...] = ()

    def answer(self, picture: Path) -> Answer:
        return self.entries[picture].answer if picture in self.entries else None

    @cached_property
    def labelled(self) -> dict[Path, Entry]:
        """Those to learn from."""
        unused = (SKIPPED,) if self.multi_label else (SKIPPED, ())
        return {one: entry for one, entry in self.entries.items() if entry.answer not in unused}

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(name for entry in self.labelled.values() for name in entry.answer or ())


class Labels:
    """`pictures` are the folder's, and then any others that have a label."""

    def __init__(
        self, folder: Path, pictures: Sequence[Path], typed: Sequence[str], multi_label: bool
    ) -> None:
        self.folder, self._lock = folder.resolve(), threading.RLock()
        self._versions = {one: version_of(one) for one in map(real_path, pictures)}
        self._journal = journal = Journal(self.folder, is_read_only=True)  # Until it is accepted.
        self._file = LabelsFile(journal, list(self._versions))
        self._trouble, self._tried_at, self._quiet = "", 0.0, version_of(self._file.path)
        self.now = Snapshot(0, (), {}, multi_label, {}, {})
        # A class that was renamed on the page does not come back with the same command.
        new = [checked_name(name) for name in typed if name not in journal.typed]
        earlier = [*journal.classes, *journal.typed]
        journal.asks_for_several |= multi_label
        journal.classes = journal.classes_with(other_labels(journal.classes, new))
        event = self._file.read()
        self._refuse_another_project(event.get("entries", {}), typed, earlier)
        journal.is_read_only = False
        asked = {"typed": [*journal.typed, *new], "multi_label": journal.asks_for_several}
        journal.append(**{"classes": journal.classes} | asked | event)
        self._save()
        self.pictures = list(dict.fromkeys([*self._versions, *self.now.entries]))

    def refresh(self) -> Snapshot:
        """Takes in what a spreadsheet has saved meanwhile."""
        with self._lock:
            is_due = time.monotonic() - self._tried_at > SECONDS_BETWEEN_TRIES
            if is_due if self._trouble else self._file.sheet.was_changed_by_others:
                self._save(is_urgent=False)
            return self.now

    def close(self) -> None:
        with self._lock:
            self._save()

    def change(self, changes: Sequence[Change]) -> None:
        """All of them, or none."""
        with self._lock:
            self.refresh()
            places = {change.picture: self._checksum(change) for change in changes}
            entries = {
                places[one.picture]: self._entry(one, places[one.picture]) for one in changes
            }
            # Undoing the answer for a copy leaves the one that its original was given.
            elsewhere = {checksum for one, checksum in self._places if one not in places}
            for one in (one for one in changes if one.is_undo and one.answer is None):
                if places.get(one.picture) in elsewhere:
                    entries.pop(places.pop(one.picture), None)
                    self._file.places.pop(one.picture, None)
            paths = [(self._file.sheet.cell_of(one), checksum) for one, checksum in places.items()]
            self._journal.append(entries=entries, paths=paths)
            self._file.places |= places
            for checksum in entries:
                self._file.disputes.pop(checksum, None)
            self._save(entries)

    def add_class(self, name: str) -> None:
        with self._lock:
            self.refresh()
            self._change_classes(self._journal.classes_with([self._unused(name)]))

    def rename_class(self, old: str, new: str, merge: bool) -> None:
        with self._lock:
            self.refresh()
            self._check_known([old, new] if merge else [old])
            new, classes = new if merge else self._unused(new, but_for=old), self._journal.classes
            kept = (name for name in classes if not merge or name != old or old == new)
            classes = {new if name == old else name: classes[name] for name in kept}
            self._change_classes(classes, renamed=(old, new))

    def remove_class(self, name: str) -> None:
        with self._lock:
            self.refresh()
            answers = (entry.answer for entry in self._journal.entries.values())
            if any(isinstance(answer, tuple) and name in answer for answer in answers):
                raise CliptuneError(f"{name} has pictures. Merge it into another class.")
            classes = self._journal.classes
            self._change_classes({one: classes[one] for one in classes if one != name})

    @property
    def _places(self) -> Collection[tuple[Path, str]]:
        return self._file.places.items()

    def _change_classes(self, classes: Mapping[str, object], **more: Any) -> None:
        self._journal.append(classes=classes, **more)
        self._save()

    def _checksum(self, change: Change) -> str:
        picture = change.picture
        if self.now.answer(picture) != change.was:
            raise Conflict(f"{picture.name} was answered elsewhere, and that answer stays.")
        self._check_known(change.answer if isinstance(change.answer, tuple) else ())
        checksum, known = checksum_of(picture), self._file.places.get(picture)
        is_same = checksum == known if known else version_of(picture) == self._versions.get(picture)
        if not (checksum and is_same):
            raise Gone(picture)
        answer = self._journal.entries.get(checksum, Entry()).answer
        if not known and isinstance(answer, tuple) and answer != change.answer:
            self._file.places[picture] = checksum
            self._save([checksum])
            raise Conflict(f"{picture.name} is a copy of a picture that has another answer.")
        return checksum

    def _entry(self, change: Change, checksum: str) -> Entry:
        """A correction keeps the reason and the guess of the first answer, and so does an undo."""
        entry = self._journal.entries.get(checksum, Entry())
        if entry == Entry() or (entry.answer in (None, SKIPPED) and not change.is_undo):
            entry = entry._replace(reason=change.reason, guess=change.guess)
        stays = entry.is_confirmed and change.answer == entry.answer and not change.is_undo
        return entry._replace(answer=change.answer, is_confirmed=change.confirms or stays)

    def _save(self, changed: Collection[str] | None = None, is_urgent: bool = True) -> None:
        """The journal has the labels, so trouble with labels.csv stops nothing."""
        file = self._file
        try:
            if self._trouble or file.sheet.was_changed_by_others:
                self._wait_until_written()
                if event := file.read():
                    self._journal.append(**event)
                # One that lacks columns, or its last line's end, may be unfinished even so.
                changed, is_urgent = None, is_urgent or file.sheet.is_saved or not self._quiet
            file.show(changed)
            if is_urgent:
                file.sheet.save()
            self._trouble = ""
        except CliptuneError as error:
            self._trouble = f"{error} Your answers are safe in {JOURNAL_FILE}."
        self._tried_at = time.monotonic()
        self._publish()

    def _wait_until_written(self) -> None:
        """Some programs empty a file and then fill it. Half of it must not be taken for all."""
        while (version := version_of(self._file.path)) != self._quiet:
            self._quiet = version
            time.sleep(SECONDS_OF_QUIET)
        if version and not version.size:
            raise CliptuneError(f"{self._file.path} is empty. Save it again, or delete it.")

    def _publish(self) -> None:
        journal, file, before = self._journal, self._file, self.now
        pictures = file.pictures_by_checksum()
        answered = (
            (own, entry) for own, entry in journal.entries.items() if entry.answer is not None
        )
        now = replace(
            before,
            classes=tuple(journal.classes),
            entries={one: entry for own, entry in answered for one in pictures.get(own, ())},
            multi_label=file.multi_label,
            keys={name: key for name, (key, _) in journal.classes.items()},
            first_names={name: first for name, (_, first) in journal.classes.items()},
        )
        now = replace(now, revision=before.revision + (now != before or not before.revision))
        if (
            now := replace(now, notices=tuple(filter(None, (self._trouble, *file.notices))))
        ) != before:
            self.now = now
        for notice in (one for one in now.notices if one not in before.notices):
            logger.warning("%s", notice)

    def _refuse_another_project(
        self, new: Mapping[str, Entry], typed: Sequence[str], classes: Sequence[str]
    ) -> None:
        entries = {**self._journal.entries, **new}
        labelled = {checksum for checksum, entry in entries.items() if entry.answer is not None}
        found = [picture for picture, checksum in self._places if checksum in labelled]
        shared = len(typed) - len(other_labels(classes, typed))
        if (labelled or self._file.missing) and not found:
            lost = some_of([path.name for path in self._file.missing]) or "any of them"
            raise CliptuneError(
                f"{self.folder} has labels only for pictures that are gone, or whose content has "
                f"changed; no file holds {lost}. Give the folder where they are now. If you have "
                f"edited them, empty the column `checksum` of {LABELS_FILE}. For other pictures, "
                "give another --output."
            )
        is_elsewhere = found and self._versions.keys().isdisjoint(found)
        if (is_elsewhere and shared < 2) or (found and classes and len(typed) > 1 and not shared):
            raise CliptuneError(
                f"{self.folder} holds another project, with labels for pictures such as {found[0]} "
                f"and the classes {some_of(dict.fromkeys(classes))}. Give another --output. To add "
                "to that project, list its classes too with --classes."
            )

    def _check_known(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self._journal.classes]:
            raise Conflict(f"There is no class {unknown[0]} any more.")

    def _unused(self, name: str, but_for: str = "") -> str:
        name = checked_name(name)
        if label_key(name) in (label_key(one) for one in self.now.classes if one != but_for):
            raise CliptuneError(f"There is a class {name} already.")
        return name


def is_labelled(folder: Path) -> bool:
    """Whether `label` has worked in this folder."""
    return (folder / JOURNAL_FILE).exists() or (folder / CLASSES_FILE).exists()


def checked_name(name: str) -> str:
    """One that `fit` will read back from the file as this one class."""
    if names_in_cell(name := tidy(name), {label_key(name)}) != (name,):
        raise CliptuneError(
            f"{name!r} cannot be a class, as a table reads it as no label or as several. Word it "
            "differently, without | or ;."
        )
    return name
