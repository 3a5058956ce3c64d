"""`predict --output`: a CSV file with a row for each picture, which a later command continues."""

import csv
import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from cliptune.classifier.model import Model
from cliptune.classifier.prediction import NO_LABEL, Prediction
from cliptune.errors import CliptuneError
from cliptune.files import write_failure
from cliptune.report.spreadsheet import to_csv, unguarded

logger = logging.getLogger(__name__)

LABELS_FORMAT = 1
ANY_MARK = re.compile(rb",v\d+-\w{10}")


def check_output(path: Path, style: str) -> None:
    if style == "json" or path.suffix.lower() != ".csv":
        raise CliptuneError(
            "--output writes CSV, to a file such as labels.csv. For JSON, redirect what --format "
            "json prints."
        )


class LabelFile:
    """Each row ends in the classifier's mark, so no file mixes the answers of two."""

    def __init__(self, path: Path, model: Model, top_k: int, pictures: Sequence[Path]) -> None:
        self._pictures = pictures
        self._path, self._mark = path.expanduser(), f"v{LABELS_FORMAT}-{model.digest[:10]}"
        self._sees_the_others = model.sees_other_pictures
        self._top_k = min(top_k, len(model.config.classes.labels))
        self._scores = model.score_names
        ranked = [f"top{k}{end}" for k in range(1, self._top_k + 1) for end in ("", "_probability")]
        self._header = ["path", "class", "probability", *self._scores, *ranked, "classifier"]
        self._done: set[str] = set()
        if not self._read_whole_rows():
            self._append(self._header)

    @property
    def remaining(self) -> list[Path]:
        """A method that learns from the other pictures has to see them all again."""
        paths = self._pictures
        left = [path for path in paths if self._cell(path) not in self._done]
        if len(left) < len(paths):
            done = len(paths) - len(left)
            logger.info("%s has %d of the %d pictures already.", self._path, done, len(paths))
        return list(paths) if left and self._sees_the_others else left

    def add(self, path: Path, prediction: Prediction) -> None:
        if (key := self._cell(path)) in self._done:
            return
        probability = None if prediction.label == NO_LABEL else prediction.probability
        scores = map(prediction.scores.get, self._scores)
        top = [cell for pair in prediction.top(self._top_k) for cell in pair]
        cells = [key, prediction.name, probability, *scores, *top, self._mark]
        self._append([round(cell, 6) if isinstance(cell, float) else cell for cell in cells])
        self._done.add(key)

    def close(self) -> None:
        logger.info("%s has %d pictures.", self._path, len(self._done))

    def _cell(self, picture: Path) -> str:
        """From the file's own folder, or absolute, so that it holds in any working folder."""
        path, folder = picture.parent.resolve() / picture.name, self._path.parent.resolve()
        path = path.relative_to(folder) if path.is_relative_to(folder) else path
        return str(path).encode(errors="backslashreplace").decode()

    def _append(self, row: Sequence[object]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(to_csv([row]).encode())
        except OSError as error:
            raise write_failure(self._path, error) from error

    def _read_whole_rows(self) -> bool:
        """Whether it has a header. A last row that was cut short is taken off."""
        content = self._path.read_bytes() if self._path.exists() else b""
        if not content:
            return False
        last_mark = content.rfind(self._mark.encode())
        end = content.find(b"\n", max(last_mark, 0)) + 1 or len(content)
        try:
            header, *rows = filter(any, csv.reader(io.StringIO(content[:end].decode("utf-8-sig"))))
        except (ValueError, csv.Error) as error:
            raise self._refusal("is not a file that `predict` wrote") from error
        if header != self._header:
            raise self._refusal(f"does not have the columns {','.join(self._header)}")
        rest = content[end:].lstrip(b"\r\n,")
        is_whole_row = b"\n" in rest or ANY_MARK.search(rest)
        if is_whole_row or any(row[-1] != self._mark for row in rows):
            raise self._refusal("has rows of another classifier, or of other settings")
        if rest:
            self._check_torn_row(rest)
        with self._path.open("r+b") as file:
            file.truncate(end)
        if not content[:end].endswith(b"\n"):
            self._append([])
        self._done = {unguarded(row[0]) for row in rows}
        return True

    def _check_torn_row(self, row: bytes) -> None:
        starts = (to_csv([[self._cell(path)]]).encode().rstrip() for path in self._pictures)
        text = row.decode(errors="replace")
        if not any(start.startswith(row) or row.startswith(start + b",") for start in starts):
            raise self._refusal(f"ends in {text!r}, which is no row of these pictures'")
        logger.warning("Writing the last row again, as it was cut short: %r", text)

    def _refusal(self, reason: str) -> CliptuneError:
        return CliptuneError(f"{self._path} {reason}. Give another --output, or remove it.")
