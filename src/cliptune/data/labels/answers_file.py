"""`predict --output`: a CSV file with a row for each picture, which a later command continues."""

import logging
import os
import sqlite3
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from cliptune.data.folders.listing import PathList
from cliptune.data.folders.locating import checksum_of
from cliptune.errors import CliptuneError, some_of

from .cells import ANSWERED_BY, CHECKSUM, GUESS, INT8, NO_CLASS, SMALL, WHOLE, are_same_classes
from .migrations import checksum_by_age, guess_by_ranks, is_same_picture
from .sheet import MARK, LabelSheet, Row, locked

logger = logging.getLogger(__name__)

ANSWERS_FORMAT = 3
NEEDED = ("path", "class", "classifier")
IDENTITY = ("path", "classifier", CHECKSUM)
# In a temporary database, which stays on disk. A row of the user's own has no checksum.
INDEX = """CREATE TABLE rows(key, sum, moved_to, class, guess);
CREATE INDEX keys ON rows(key); CREATE INDEX sums ON rows(sum, moved_to)"""


def check_output(path: Path, style: str) -> None:
    if style == "json" or path.suffix.lower() != ".csv":
        raise CliptuneError(
            "--output writes CSV, to a file such as labels.csv. For JSON, redirect what --format "
            "json prints."
        )


class AnswersFile:
    """Each row has its classifier's mark and its picture's checksum, so that none is stale.

    A row without a mark is the user's own. `digest` is the classifier's, and `scores` are the names
    of those that its predictions have. The file is locked until `close`.
    """

    def __init__(
        self,
        path: Path,
        pictures: Collection[Path],
        digest: str,
        scores: Sequence[str],
        top_k: int,
        is_fast: bool = False,
    ) -> None:
        self._path, self._pictures, self._digest = path.expanduser(), pictures, digest[:10]
        self._folder, self._scores, self._top_k = self._path.parent.resolve(), scores, top_k
        self._is_fast = is_fast
        self._new_answers: dict[bytes, dict[str, Any]] = {}  # For pictures that have a row, by key.
        with ExitStack() as stack:
            stack.enter_context(locked(self._path))
            self._index = stack.enter_context(closing(sqlite3.connect("")))
            self._index.executescript(INDEX)
            self._read()
            self.remaining = self._without_an_answer() if self._count() else pictures
            self._unlock = stack.pop_all()
        if done := len(pictures) - len(self.remaining):
            logger.info(f"%s has {done:,} of the {len(pictures):,} pictures already.", self._path)

    def add(self, path: Path, prediction: Any) -> None:
        """It has a `name`, a `label` (-1 if rejected), a `probability`, `scores`, `top` and
        `answered_by`.
        """
        if self._sheet.was_changed_by_others:
            self._read()
        key, answer = self._key(cell := self._sheet.cell_of(path)), self._answer(path, prediction)
        if not (checksums := self._checksums(key)):
            self._sheet.append({"path": cell, **answer})
            self._note(key, answer[CHECKSUM], answer["class"], answer[GUESS])
        elif checksums != {None} and answer[CHECKSUM] not in checksums:
            self._new_answers[key] = answer

    def answers(self, as_corrected: bool) -> Iterator[tuple[Path, str]]:
        """Of the pictures that have a row, however old: their classes now, or as first guessed."""
        for picture in self._pictures:
            key, query = (
                self._key(self._sheet.cell_of(picture)),
                "SELECT class, guess FROM rows WHERE key = ?",
            )
            if new := self._new_answers.get(key):
                yield picture, new[GUESS]
            elif found := self._index.execute(query, [key]).fetchone():
                yield picture, found[0] if as_corrected else found[1] or found[0]

    def close(self) -> None:
        disputed = []

        def renew(row: Row) -> None:
            cell, mark, _ = (self._sheet.text(row, column) for column in IDENTITY)
            if mark and (answer := self._new_answers.get(self._key(cell))):
                if is_same_picture(self._sheet.cells(row), answer):
                    self._sheet.update(row, {CHECKSUM: answer[CHECKSUM]})
                elif self._is_corrected(row):
                    disputed.append(cell)
                else:
                    self._sheet.update(row, answer)

        with self._unlock:
            if self._sheet.was_changed_by_others:
                self._read()
            if self._new_answers:
                self._sheet.rewrite(renew)
            logger.info(f"%s has {self._count():,} pictures.", self._path)
        if disputed:
            raise CliptuneError(
                f"These pictures have changed since you corrected their class in {self._path}: "
                f"{some_of(disputed)}. Delete a row to have its picture classified again, or "
                "empty its checksum to keep your class."
            )

    def _read(self) -> None:
        ranked = [column for rank in range(self._top_k) for column in _rank_columns(rank)]
        columns = ["path", "class", "probability", *self._scores, *ranked, GUESS, *IDENTITY[1:]]
        columns += [ANSWERED_BY] * self._is_fast
        self._sheet = sheet = LabelSheet(self._path, columns, NEEDED, self._pictures)
        # An earlier command may have asked for more than this one.
        self._ranks = list(
            takewhile(lambda two: all(map(sheet.has, two)), map(_rank_columns, count()))
        )
        self._index.execute("DELETE FROM rows")
        is_complete = sheet.is_saved
        for row in sheet.entries():
            cell, mark, checksum = (sheet.text(row, column) for column in IDENTITY)
            parts = MARK.fullmatch(mark)
            if mark and (not parts or parts[2] != self._digest):
                raise sheet.refusal("has rows of another classifier, or of other settings")
            if not self._is_fast and sheet.text(row, ANSWERED_BY).lower() in (SMALL, INT8):
                raise sheet.refusal("has approximate answers, which only --fast continues")
            if parts and int(parts[1]) > ANSWERS_FORMAT:
                raise sheet.refusal("was written by a later cliptune")
            said = sheet.text(row, "class"), sheet.text(row, GUESS)
            self._note(self._key(cell), checksum if mark else None, *said)
            is_complete &= bool(not mark or (checksum and sheet.text(row, GUESS)))
        if not is_complete:
            sheet.rewrite(self._complete)
            self._read()

    def _complete(self, row: Row) -> None:
        if (cells := self._sheet.cells(row))["classifier"]:
            picture = self._sheet.picture_of(row)
            checksum = cells.get(CHECKSUM) or checksum_by_age(picture, self._path)
            guess = cells.get(GUESS) or guess_by_ranks(cells)
            self._sheet.update(row, {CHECKSUM: checksum, GUESS: guess})

    def _without_an_answer(self) -> PathList:
        """A row whose picture has moved gets its new path, with all that the user has corrected."""
        left, ask = PathList(filter(self._needs_an_answer, self._pictures)), self._index.execute
        if not sum(map(self._claim_a_row, left)):
            return left
        numbers = count(1)

        def move(row: Row) -> None:
            query = "SELECT moved_to, key, sum FROM rows WHERE rowid = ?"
            cell, key, checksum = ask(query, [next(numbers)]).fetchone()
            if cell:
                self._sheet.update(row, {"path": cell})
            elif checksum and (key,) in taken and not self._is_corrected(row):
                row.clear()  # Its picture is gone, and another's row now has the path.

        moves = ask("SELECT moved_to FROM rows WHERE moved_to != ''").fetchall()
        taken = {(self._key(cell),) for (cell,) in moves}
        self._sheet.rewrite(move)
        self._read()
        return PathList(filter(self._needs_an_answer, left))

    def _claim_a_row(self, picture: Path) -> bool:
        """One that has its checksum, and a path where that content is no more."""
        checksum, ask = _checksum(picture), self._index.execute
        query = "SELECT rowid, key FROM rows WHERE sum = ? AND moved_to IS NULL"
        while found := ask(query, [checksum]).fetchone():
            has_moved = _checksum(self._sheet.picture_at(os.fsdecode(found[1]))) != checksum
            cell = self._sheet.cell_of(picture) * has_moved
            ask("UPDATE rows SET moved_to = ? WHERE rowid = ?", [cell, found[0]])
            if has_moved:
                return True
        return False

    def _answer(self, picture: Path, prediction: Any) -> dict[str, Any]:
        answer = {
            "class": prediction.name,
            "probability": None if prediction.label < 0 else prediction.probability,
            **{name: prediction.scores.get(name) for name in self._scores},
            GUESS: prediction.name or NO_CLASS,
            "classifier": f"v{ANSWERS_FORMAT}-{self._digest}",
            CHECKSUM: _checksum(picture),
            ANSWERED_BY: prediction.answered_by or WHOLE,
        }
        for columns, pair in zip(self._ranks, prediction.top(len(self._ranks)), strict=False):
            answer.update(zip(columns, pair, strict=True))
        return answer

    def _is_corrected(self, row: Row) -> bool:
        return not are_same_classes(self._sheet.text(row, "class"), self._sheet.text(row, GUESS))

    def _needs_an_answer(self, picture: Path) -> bool:
        checksums = self._checksums(self._key(self._sheet.cell_of(picture)))
        return not checksums or (checksums != {None} and _checksum(picture) not in checksums)

    def _note(self, key: bytes, checksum: str | None, answer: str, guess: str) -> None:
        self._index.execute(
            "INSERT INTO rows VALUES (?, ?, NULL, ?, ?)", (key, checksum, answer, guess)
        )

    def _checksums(self, key: bytes) -> set[str | None]:
        """Those of a picture's rows."""
        return {one for (one,) in self._index.execute("SELECT sum FROM rows WHERE key = ?", [key])}

    def _count(self) -> int:
        return self._index.execute("SELECT COUNT(DISTINCT key) FROM rows").fetchone()[0]

    def _key(self, cell: str) -> bytes:
        """macOS writes an accent as a character of its own."""
        path = os.path.normpath(self._folder / cell.strip())
        return os.fsencode(unicodedata.normalize("NFC", path))


def _rank_columns(rank: int) -> tuple[str, str]:
    return f"top{rank + 1}", f"top{rank + 1}_probability"


def _checksum(picture: Path) -> str:
    return checksum_of(picture, with_size=False)
