"""`predict --output`: a CSV file with a row for each picture, which a later command continues."""

import logging
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from cliptune.classifier.label_sheet import MARK, LabelSheet, Row, locked, path_cell
from cliptune.classifier.model import Model
from cliptune.classifier.prediction import JOINER, NO_LABEL, UNKNOWN, Prediction
from cliptune.data.names import label_key
from cliptune.errors import CliptuneError, some_of
from cliptune.files import content_digest
from cliptune.grouping import grouped

logger = logging.getLogger(__name__)

LABELS_FORMAT = 2  # Format 1 had no checksums.
NEEDED = ("path", "class", "classifier")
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

    def __init__(self, path: Path, model: Model, top_k: int, pictures: Sequence[Path]) -> None:
        self._path, self._pictures = path.expanduser(), pictures
        self._folder = self._path.parent.resolve()
        self._digest, self._sees_the_others = model.digest[:10], model.sees_other_pictures
        self._scores, self._top_k = model.score_names, min(top_k, len(model.config.classes.labels))
        self._multi_label = model.config.multi_label
        self._new_answers: dict[Path, dict[str, Any]] = {}  # For pictures that have a row.
        with ExitStack() as stack:
            stack.enter_context(locked(self._path))
            self._read()
            self._unlock = stack.pop_all()

    @property
    def remaining(self) -> list[Path]:
        """A method that learns from the other pictures has to see them all again."""
        paths = self._pictures
        left = [path for path in paths if not self._rows_of(path) or self._stale_rows(path)]
        if len(left) < len(paths):
            done = len(paths) - len(left)
            logger.info("%s has %d of the %d pictures already.", self._path, done, len(paths))
        return list(paths) if left and self._sees_the_others else left

    def add(self, path: Path, prediction: Prediction) -> None:
        if self._sheet.was_changed_by_others:
            self._read()
        if not self._rows_of(path):
            row = self._sheet.append({"path": self._cell(path), **self._answer(path, prediction)})
            self._rows[self._key(self._cell(path))] = [row]
        elif self._stale_rows(path):
            self._new_answers[path] = self._answer(path, prediction)

    def close(self) -> None:
        with self._unlock:
            if self._sheet.was_changed_by_others:
                self._read()
            disputed = [
                self._cell(path)
                for path, answer in self._new_answers.items()
                for row in self._stale_rows(path)
                if not self._renew(row, answer)
            ]
            self._sheet.save()
        logger.info("%s has %d pictures.", self._path, len(self._rows))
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
        for mark in {sheet.text(row, "classifier") for row in sheet.rows} - {""}:
            if not (parts := MARK.fullmatch(mark)) or parts[2] != self._digest:
                raise sheet.refusal("has rows of another classifier, or of other settings")
            if int(parts[1]) > LABELS_FORMAT:
                raise sheet.refusal("was written by a later cliptune")
        self._rows = grouped(sheet.rows, lambda row: self._key(sheet.text(row, "path")))
        for picture, rows in self._rows.items():
            for row in rows:
                if sheet.text(row, "classifier") and not sheet.text(row, "checksum"):
                    sheet.update(row, {"checksum": self._checksum_by_age(Path(picture))})
        sheet.save()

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

    def _rows_of(self, picture: Path) -> list[Row]:
        return self._rows.get(self._key(self._cell(picture)), [])

    def _stale_rows(self, picture: Path) -> list[Row]:
        ours = [row for row in self._rows_of(picture) if self._sheet.text(row, "classifier")]
        now = _checksum(picture) if ours else ""
        return [row for row in ours if self._sheet.text(row, "checksum") != now]

    def _cell(self, picture: Path) -> str:
        return path_cell(picture, self._folder)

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
