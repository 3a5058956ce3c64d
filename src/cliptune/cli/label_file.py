"""`predict --output`: a CSV file with a row for each picture, which a later command continues."""

import logging
import os
import re
import sqlite3
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from cliptune.classifier.label_sheet import MARK, LabelSheet, Row, locked, path_cell
from cliptune.classifier.model import Model
from cliptune.classifier.prediction import JOINER, NO_LABEL, UNKNOWN, Prediction
from cliptune.data.listing import PathList
from cliptune.data.names import label_key
from cliptune.errors import CliptuneError, some_of
from cliptune.files import content_digest

logger = logging.getLogger(__name__)

LABELS_FORMAT = 2  # Format 1 had no checksums.
NEEDED = ("path", "class", "classifier")
IDENTITY = ("path", "classifier", "checksum")
UNCHECKED = "unchecked"
ROUNDING = 0.01  # Of a probability, by a spreadsheet.


def check_output(path: Path, style: str) -> None:
    if style == "json" or path.suffix.lower() != ".csv":
        raise CliptuneError(
            "--output writes CSV, to a file such as labels.csv. For JSON, redirect what --format "
            "json prints."
        )


class LabelFile:
    """Each row has its classifier's mark and its picture's checksum, so that none is stale.

    A row without a mark is the user's own. The file is locked until `close`.
    """

    def __init__(self, path: Path, model: Model, top_k: int, pictures: Collection[Path]) -> None:
        self._path, self._pictures = path.expanduser(), pictures
        self._folder, self._resolve = self._path.parent.resolve(), lru_cache(Path.resolve)
        self._digest, self._sees_the_others = model.digest[:10], model.sees_other_pictures
        self._scores, self._top_k = model.score_names, min(top_k, len(model.config.classes.labels))
        self._multi_label = model.config.multi_label
        self._new_answers: dict[str, dict[str, Any]] = {}  # For pictures that have a row, by key.
        with ExitStack() as stack:
            stack.enter_context(locked(self._path))
            # A temporary database, which stays on disk. A row of the user's own has no checksum.
            self._index = stack.enter_context(closing(sqlite3.connect("")))
            self._index.executescript("CREATE TABLE rows(key, sum); CREATE INDEX keys ON rows(key)")
            self._read()
            self._unlock = stack.pop_all()

    @property
    def remaining(self) -> Collection[Path]:
        """A method that learns from the other pictures has to see them all again."""
        paths = self._pictures
        left = PathList(filter(self._needs_an_answer, paths)) if self._count() else paths
        if done := len(paths) - len(left):
            logger.info(f"%s has {done:,} of the {len(paths):,} pictures already.", self._path)
        return paths if left and self._sees_the_others else left

    def add(self, path: Path, prediction: Prediction) -> None:
        if self._sheet.was_changed_by_others:
            self._read()
        key, answer = self._key(cell := self._cell(path)), self._answer(path, prediction)
        if not (checksums := self._checksums(key)):
            self._sheet.append({"path": cell, **answer})
            self._note(key, answer["checksum"])
        elif checksums - {None, answer["checksum"]}:
            self._new_answers[key] = answer

    def close(self) -> None:
        disputed = []

        def renew(row: Row) -> None:
            cell, mark, checksum = (self._sheet.text(row, column) for column in IDENTITY)
            answer = self._new_answers.get(self._key(cell))
            if answer and mark and checksum != answer["checksum"] and not self._renew(row, answer):
                disputed.append(cell)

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
        columns = ["path", "class", "probability", *self._scores, *ranked, "classifier", "checksum"]
        self._sheet = sheet = LabelSheet(self._path, columns, NEEDED, self._starts_a_path)
        self._index.execute("DELETE FROM rows")
        is_complete = sheet.is_saved
        for row in sheet.entries():
            cell, mark, checksum = (sheet.text(row, column) for column in IDENTITY)
            parts = MARK.fullmatch(mark)
            if mark and (not parts or parts[2] != self._digest):
                raise sheet.refusal("has rows of another classifier, or of other settings")
            if parts and int(parts[1]) > LABELS_FORMAT:
                raise sheet.refusal("was written by a later cliptune")
            self._note(self._key(cell), checksum if mark else None)
            is_complete &= bool(checksum or not mark)
        if not is_complete:
            sheet.rewrite(self._give_a_checksum)
            self._read()

    def _give_a_checksum(self, row: Row) -> None:
        cell, mark, checksum = (self._sheet.text(row, column) for column in IDENTITY)
        if mark and not checksum:
            self._sheet.update(row, {"checksum": self._checksum_by_age(Path(self._key(cell)))})

    def _checksum_by_age(self, picture: Path) -> str:
        """A row that has none is believed if its picture is older than the file."""
        with suppress(OSError):
            status = picture.stat()
            if max(status.st_mtime_ns, status.st_ctime_ns) <= self._path.stat().st_mtime_ns:
                return _checksum(picture)
        return UNCHECKED

    def _answer(self, picture: Path, prediction: Prediction) -> dict[str, Any]:
        answer = {
            "class": prediction.name,
            "probability": None if prediction.label == NO_LABEL else prediction.probability,
            **{name: prediction.scores.get(name) for name in self._scores},
            "classifier": f"v{LABELS_FORMAT}-{self._digest}",
            "checksum": _checksum(picture),
        }
        ranks = 0  # An earlier command may have asked for more than this one.
        while all(map(self._sheet.has, _rank_columns(ranks))):
            ranks += 1
        for rank, pair in enumerate(prediction.top(ranks)):
            answer.update(zip(_rank_columns(rank), pair, strict=True))
        return answer

    def _renew(self, row: Row, answer: Mapping[str, Any]) -> bool:
        """False if that would undo a correction."""
        name = self._sheet.text(row, "class")
        was_rejected = name == UNKNOWN and not self._sheet.text(row, "probability")
        if self._sheet.text(row, "checksum") == UNCHECKED and self._agrees(row, answer):
            self._sheet.update(row, {"checksum": answer["checksum"]})
        elif was_rejected or self._is_as_answered(row):
            self._sheet.update(row, answer)
        else:
            return False
        return True

    def _is_as_answered(self, row: Row) -> bool:
        name, ranks = self._sheet.text(row, "class"), map(_rank_columns, range(self._top_k))
        top = [[self._sheet.text(row, column) for column in columns] for columns in ranks]
        if not self._multi_label:
            return label_key(name) == label_key(top[0][0])
        likely = {
            label_key(one) for one, share in top if re.match(r"1($|[.,]0*$)|0[.,][5-9]", share)
        }
        return likely == set(map(label_key, name.split(JOINER))) - {""}

    def _agrees(self, row: Row, answer: Mapping[str, Any]) -> bool:
        name, probability = (self._sheet.text(row, column) for column in _rank_columns(0))
        with suppress(ValueError):
            if abs(float(probability.replace(",", ".")) - answer["top1_probability"]) > ROUNDING:
                return False
        return label_key(name) == label_key(answer["top1"])

    def _needs_an_answer(self, picture: Path) -> bool:
        checksums = self._checksums(self._key(self._cell(picture)))
        ours = checksums - {None}
        return not checksums or bool(ours and ours != {_checksum(picture)})

    def _note(self, key: str, checksum: str | None) -> None:
        self._index.execute("INSERT INTO rows VALUES (?, ?)", (os.fsencode(key), checksum))

    def _checksums(self, key: str) -> set[str | None]:
        """Those of a picture's rows."""
        found = self._index.execute("SELECT sum FROM rows WHERE key = ?", [os.fsencode(key)])
        return {checksum for (checksum,) in found}

    def _count(self) -> int:
        return self._index.execute("SELECT COUNT(DISTINCT key) FROM rows").fetchone()[0]

    def _cell(self, picture: Path) -> str:
        return path_cell(picture, self._folder, self._resolve)

    def _key(self, cell: str) -> str:
        """macOS writes an accent as a character of its own."""
        return unicodedata.normalize("NFC", os.path.normpath(self._folder / cell.strip()))

    def _starts_a_path(self, text: str) -> bool:
        return any(self._cell(picture).startswith(text) for picture in self._pictures)


def _rank_columns(rank: int) -> tuple[str, str]:
    return f"top{rank + 1}", f"top{rank + 1}_probability"


def _checksum(picture: Path) -> str:
    """With letters first, or a spreadsheet would take some for numbers."""
    return f"sha-{content_digest(picture)}"
