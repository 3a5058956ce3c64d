"""A label file's cells, kept as they are. A spreadsheet may have saved it since we wrote it."""

import codecs
import csv
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from cliptune.data.listing import is_named_as_image
from cliptune.data.tables import Header, entries_of, find_header, headings_of, rows_of
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically, write_failure
from cliptune.report.spreadsheet import guarded, unguarded

logger = logging.getLogger(__name__)

MARK = re.compile(r"v(\d+)-(\w{10})")

Row = list[str]


class LabelSheet:
    """What is written gets the file's own separator, decimal sign and order of columns.

    Those of `columns` that it lacks are added, but for the `needed`. `starts_a_path` knows the
    text of a cell that was cut off, in a file that is appended to.
    """

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        needed: Sequence[str],
        starts_a_path: Callable[[str], bool] | None = None,
    ) -> None:
        self._path, self._columns, self._version = path, columns, version_of(path)
        content = path.read_bytes() if self._version else b""
        self._bom = "\ufeff" if content.startswith(codecs.BOM_UTF8) else ""
        text = self._decoded(content) if content else ",".join(columns)
        if not (header := find_header(text, lambda headings: {*needed} <= {*headings})):
            raise self.refusal(f"lacks one of the columns {', '.join(needed)}")
        self._separator, self._headings = header.separator, list(header.headings)
        self._read_rows(text, header)
        self.is_saved = text.endswith("\n")
        if starts_a_path and not self.is_saved and self.rows and self._is_cut_off(self.rows[-1]):
            self._drop_last_row(starts_a_path)
        self._add_columns()
        decimals = "".join(
            self.text(row, "probability") for row in self.rows if self.has("probability")
        )
        self._decimal_sign = "," if "," in decimals else "."

    @property
    def was_changed_by_others(self) -> bool:
        return version_of(self._path) != self._version

    def has(self, column: str) -> bool:
        return _heading(column) in self._headings

    def text(self, row: Row, column: str) -> str:
        at = self._place(column)
        return unguarded(row[at].strip()) if at < len(row) else ""

    def update(self, row: Row, values: Mapping[str, object]) -> None:
        self._fill(row, values)
        self.is_saved = False

    def cell_of(self, picture: Path) -> str:
        return path_cell(picture, self._path.parent.resolve())

    def add(self, values: Mapping[str, object]) -> None:
        """It is in the file after `save`."""
        self.update(row := [""] * len(self._headings), values)
        self.rows.append(row)
        self._lines.append(row)

    def append(self, values: Mapping[str, object]) -> Row:
        """It is in the file at once."""
        row = [""] * len(self._headings)
        self._fill(row, values)
        try:
            with self._path.open("ab") as file:
                file.write(self._encoded([row]))
        except OSError as error:
            raise write_failure(self._path, error) from error
        self._version = version_of(self._path)
        self.rows.append(row)
        self._lines.append(row)
        return row

    def save(self) -> None:
        if not self.is_saved:
            write_atomically(self._path.resolve(), self._bom.encode() + self._encoded(self._lines))
            self.is_saved, self._version = True, version_of(self._path)

    def refusal(self, reason: str) -> CliptuneError:
        return CliptuneError(f"{self._path} {reason}. It is left as it is; give another --output.")

    def _decoded(self, content: bytes) -> str:
        try:  # This decoder leaves out a last letter that was cut off.
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(content)
        except UnicodeDecodeError as error:
            remedy = "Save it again as CSV in UTF-8, or give another --output."
            raise CliptuneError(f"{self._path} is not UTF-8 text. {remedy}") from error
        return re.sub("\r\n?", "\n", text)

    def _read_rows(self, text: str, header: Header) -> None:
        """`_lines` has the titles and comments too."""

        def may_span_lines(_column: int, cell: str) -> bool:
            """A note may, but one with rows in it comes of a stray quote."""
            if self.has("classifier"):
                return not MARK.search(cell)
            pieces = (piece.strip(' "') for piece in re.split(f"[\n{header.separator}]", cell))
            return header.separator not in cell or not any(map(is_named_as_image, pieces))

        def is_entry(cells: Row) -> bool:
            is_listed = is_named_as_image(cells[self._place("path")]) and not self.has("classifier")
            return is_listed or any(map(MARK.fullmatch, cells))

        entries = list(entries_of(self._path, text, header, is_entry, may_span_lines))
        lines = dict(rows_of(text, header.separator))
        self._lines, self._titles = list(lines.values()), lines[header.line]
        self.rows = [lines[entry.line] for entry in entries]

    def _is_cut_off(self, row: Row) -> bool:
        """A row of the user's own has no mark either, but it has every cell."""
        mark = self.text(row, "classifier")
        return not MARK.fullmatch(mark) and bool(mark or len(row) < len(self._headings))

    def _drop_last_row(self, starts_a_path: Callable[[str], bool]) -> None:
        text = self._separator.join(row := self.rows.pop())
        if not starts_a_path(self.text(row, "path")):
            raise self.refusal(f"ends in {text!r}, which is no row of these pictures'")
        logger.warning("Writing the last row again, as it was cut short: %r", text)
        self._lines = [line for line in self._lines if line is not row]

    def _add_columns(self) -> None:
        if twice := [c for c in self._columns if self._headings.count(_heading(c)) > 1]:
            raise CliptuneError(f"{self._path} has two columns {twice[0]!r}. Rename your own.")
        if missing := [column for column in self._columns if not self.has(column)]:
            self._titles += missing
            self._headings += headings_of(missing)
            self.is_saved = False
        for row in self.rows:
            row += [""] * (len(self._headings) - len(row))

    def _place(self, column: str) -> int:
        return self._headings.index(_heading(column))

    def _fill(self, row: Row, values: Mapping[str, object]) -> None:
        for column, value in values.items():
            if isinstance(value, float):
                cell = str(round(value, 6)).replace(".", self._decimal_sign)
            else:
                cell = "" if value is None else guarded(str(value))
            row[self._place(column)] = cell

    def _encoded(self, rows: Iterable[Row]) -> bytes:
        csv.writer(text := io.StringIO(), delimiter=self._separator).writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")


def path_cell(picture: Path, folder: Path) -> str:
    """From the file's own folder, or absolute, so that it holds in any working folder."""
    path = picture.parent.resolve() / picture.name
    path = path.relative_to(folder) if path.is_relative_to(folder) else path
    text = str(path).encode(errors="backslashreplace").decode()
    return f"./{text}" if text[0].isspace() else text  # A reader drops a cell's padding.


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A second command waits, and then adds what the first has left."""
    real = path.resolve()
    lock = FileLock(real.with_name(f".{real.name}.lock"))
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.info("Another command is writing %s. Waiting for it to end...", path)
            lock.acquire()
    except OSError as error:
        raise write_failure(path, error) from error
    try:
        yield
    finally:
        lock.release()


@cache
def _heading(column: str) -> str:
    return headings_of([column])[0]


def version_of(path: Path) -> tuple[int, int] | None:
    return ((status := path.stat()).st_mtime_ns, status.st_size) if path.exists() else None
