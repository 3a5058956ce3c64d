"""Every answer and every change of the classes, a line of JSON each. It is only appended to."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.errors import CliptuneError
from cliptune.files import write_atomically, write_failure

from .cells import Answer, is_picked
from .migrations import first_event

JOURNAL_FILE, JOURNAL_FORMAT = "journal.jsonl", 1


class Entry(NamedTuple):
    """What is known of one picture."""

    answer: Answer = None
    reason: str = ""
    guess: tuple[str, ...] | None = None  # Made before the answer.
    is_confirmed: bool = False
    group: str = ""

    @property
    def is_picked(self) -> bool:
        return is_picked(self.reason)


class Journal:
    """The state that its events lead to. A picture is known by its checksum, and each event has a
    revision. With `is_read_only`, new events change the state and are not stored.
    """

    def __init__(self, folder: Path, is_read_only: bool = False) -> None:
        self.file, self.revision, self.is_read_only = folder / JOURNAL_FILE, 0, is_read_only
        self.entries: dict[str, Entry] = {}  # In the order of their latest answers.
        self.revisions: dict[str, int] = {}  # When each entry last changed.
        self.paths: dict[tuple[str, str], None] = {}  # Each path and checksum that went together.
        # By checksum and revision: the answer then, and what its row has since been edited to.
        self.written: dict[tuple[str, int], Answer] = {}
        self.edited: dict[tuple[str, int], Answer] = {}
        self.classes: dict[str, tuple[int, str]] = {}  # Each one's key, and its first name.
        self.renamings: list[tuple[int, str, str]] = []
        self.typed: list[str] = []  # What --classes has ever listed.
        self.asks_for_several = False
        for line in self.file.read_bytes().splitlines() if self.file.exists() else ():
            # A line that a kill cut short was never acknowledged. One that was damaged later
            # comes back from labels.csv.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                self._apply(json.loads(line))
        if not self.revision:
            self._apply({"format": JOURNAL_FORMAT, "revision": 0, **first_event(folder)})

    def append(self, **event: Any) -> None:
        """It is on disk when this returns."""
        line = json.dumps({"format": JOURNAL_FORMAT, "revision": self.revision + 1, **event})
        if not self.is_read_only:
            try:
                self._write(line)
            except OSError as error:
                raise write_failure(self.file, error) from error
        self._apply(json.loads(line))

    def _write(self, line: str) -> None:
        if not self.file.exists():  # One that is deleted meanwhile starts again with all it had.
            kept = [(one, self.revisions[one], entry) for one, entry in self.entries.items()]
            state = {"format": JOURNAL_FORMAT, "revision": self.revision, "kept": kept}
            state |= {"paths": list(self.paths), "classes": self.classes, "typed": self.typed}
            write_atomically(self.file, json.dumps(state | {"multi_label": self.asks_for_several}))
        with self.file.open("ab") as file:
            file.write(f"\n{line}".encode())  # This also ends a line that was cut short.
            file.flush()
            os.fsync(file.fileno())

    def _apply(self, event: dict[str, Any]) -> None:
        if event["format"] > JOURNAL_FORMAT:
            raise CliptuneError(f"{self.file} was written by a later cliptune. Upgrade to go on.")
        self.revision = now = event["revision"]
        self.classes, self.typed = (
            event.get("classes", self.classes),
            event.get("typed", self.typed),
        )
        self.asks_for_several = event.get("multi_label", self.asks_for_several)
        self.paths |= dict.fromkeys(map(tuple, event.get("paths", ())))
        answered = ((checksum, now, entry) for checksum, entry in event.get("entries", {}).items())
        for checksum, revision, entry in (*event.get("kept", ()), *answered):
            self.entries.pop(checksum, None)
            self._enter(checksum, revision, Entry(*map(_frozen, entry)))
        self.edited |= {(one, at): _frozen(answer) for one, at, answer in event.get("edits", ())}
        if "renamed" in event:
            self._rename(*event["renamed"])

    def _enter(self, checksum: str, revision: int, entry: Entry) -> None:
        self.entries[checksum], self.revisions[checksum] = entry, revision
        self.written[checksum, revision] = entry.answer

    def _rename(self, old: str, new: str) -> None:
        """Every entry gets the new revision, by which a file shows that it has the new name."""
        self.renamings.append((self.revision, old, new))
        for answers in (self.written, self.edited):
            answers.update({key: renamed(answer, old, new) for key, answer in answers.items()})
        for checksum, entry in self.entries.items():
            answer, guess = renamed(entry.answer, old, new), renamed(entry.guess, old, new)
            self._enter(checksum, self.revision, entry._replace(answer=answer, guess=guess))

    def classes_with(self, names: Iterable[str]) -> dict[str, tuple[int, str]]:
        """A new class takes the lowest free key, and the others keep theirs."""
        new = [name for name in dict.fromkeys(names) if name not in self.classes]
        free = {*range(len(self.classes) + len(new))} - {key for key, _ in self.classes.values()}
        return self.classes | {one: (key, one) for one, key in zip(new, sorted(free), strict=False)}


def renamed(answer: Any, old: str, new: str) -> Any:
    """An `Answer`, or a guess."""
    if not isinstance(answer, tuple):
        return answer
    return tuple(sorted({new if name == old else name for name in answer}))


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
