"""A label file's cells, kept as they are. A spreadsheet may have saved it since we wrote it."""

import codecs
import csv
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from pathlib import Path

from filelock import FileLock, Timeout

from cliptune.data.listing import is_named_as_image
from cliptune.data.tables import (
    MAX_ROWS_ABOVE_HEADER,
    checked_rows,
    find_header,
    headings_of,
    refuse_zero_bytes,
)
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically, write_failure
from cliptune.spreadsheet import guarded, unguarded

logger = logging.getLogger(__name__)

MARK = re.compile(r"v(\d+)-(\w{10})")

Row = list[str]


class LabelSheet:
    """It is read a row at a time, as it may have millions.

    What is written gets the file's own separator, decimal sign and order of columns. Those of
    `columns` that it lacks are added, but for the `needed`. `starts_a_path` knows the text of a
    cell that was cut off, in a file that is appended to.
    """

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        needed: Sequence[str],
        starts_a_path: Callable[[str], bool] | None = None,
    ) -> None:
        self._path, self._columns, self._version = path, columns, version_of(path)
        self._bom, self._decimal_sign, self._cut_off_line = b"", ".", 0
        self._ends_whole = False
        top = "".join(islice(self._text_lines(), MAX_ROWS_ABOVE_HEADER))
        if not (header := find_header(top, lambda headings: {*needed} <= {*headings})):
            raise self.refusal(f"lacks one of the columns {', '.join(needed)}")
        self._header, self._headings = header, header.headings
        last = None
        for line, row, is_entry in self._file_rows():
            last = (line, row) if is_entry else last
            if is_entry and self.has("probability") and "," in self.text(row, "probability"):
                self._decimal_sign = ","
        if starts_a_path and not self._ends_whole and last and self._is_cut_off(last[1]):
            self._drop(*last, starts_a_path)
        if twice := [c for c in columns if self._headings.count(_heading(c)) > 1]:
            raise CliptuneError(f"{path} has two columns {twice[0]!r}. Rename your own.")
        self._added = [column for column in columns if not self.has(column)]
        self._headings = [*header.headings, *headings_of(self._added)]
        self.is_saved = self._ends_whole and not self._added

    @property
    def was_changed_by_others(self) -> bool:
        return version_of(self._path) != self._version

    def entries(self) -> Iterator[Row]:
        return (row for row, is_entry in self._lines() if is_entry)

    def rewrite(self, edit: Callable[[Row], None]) -> None:
        """With each entry as `edit` leaves it. Open the file anew afterwards."""

        def edited() -> Iterator[Row]:
            for row, is_entry in self._lines():
                if is_entry:
                    edit(row)
                yield row

        self._write(edited())

    def has(self, column: str) -> bool:
        return _heading(column) in self._headings

    def text(self, row: Row, column: str) -> str:
        at = self._place(column)
        return unguarded(row[at].strip()) if at < len(row) else ""

    def update(self, row: Row, values: Mapping[str, object]) -> None:
        for column, value in values.items():
            if isinstance(value, float):
                cell = str(round(value, 6)).replace(".", self._decimal_sign)
            else:
                cell = "" if value is None else guarded(str(value))
            row[self._place(column)] = cell

    def append(self, values: Mapping[str, object]) -> None:
        """It is in the file at once."""
        self.update(row := [""] * len(self._headings), values)
        try:
            with self._path.open("ab") as file:
                file.write(self._encoded(row))
        except OSError as error:
            raise write_failure(self._path, error) from error
        self._version = version_of(self._path)

    def refusal(self, reason: str) -> CliptuneError:
        return CliptuneError(f"{self._path} {reason}. It is left as it is; give another --output.")

    def _text_lines(self) -> Iterator[str]:
        if not (self._version and self._version[1]):
            yield ",".join(self._columns)
            return
        decoder = codecs.getincrementaldecoder("utf-8-sig")()  # It leaves out a cut-off letter.
        with self._path.open("rb") as file:
            self._bom = codecs.BOM_UTF8 if file.peek().startswith(codecs.BOM_UTF8) else b""
            for line in file:
                try:
                    refuse_zero_bytes(self._path, text := decoder.decode(line))
                except UnicodeDecodeError as error:
                    remedy = "Save it again as CSV in UTF-8, or give another --output."
                    raise CliptuneError(f"{self._path} is not UTF-8 text. {remedy}") from error
                self._ends_whole = line.endswith((b"\r", b"\n"))
                yield from io.StringIO(text, newline=None)

    def _file_rows(self) -> Iterator[tuple[int, Row, bool]]:
        """The titles and comments too, and whether each is an entry."""
        header = self._header

        def may_span_lines(_column: int, cell: str) -> bool:
            """A note may, but one with rows in it comes of a stray quote."""
            if self.has("classifier"):
                return not MARK.search(cell)
            pieces = (piece.strip(' "') for piece in re.split(f"[\n{header.separator}]", cell))
            return header.separator not in cell or not any(map(is_named_as_image, pieces))

        def is_entry(cells: Row) -> bool:
            is_listed = is_named_as_image(cells[self._place("path")]) and not self.has("classifier")
            return is_listed or any(map(MARK.fullmatch, cells))

        rows = checked_rows(self._path, self._text_lines(), header, is_entry, may_span_lines)
        return ((line, row, bool(cells)) for line, row, cells in rows)

    def _lines(self) -> Iterator[tuple[Row, bool]]:
        """As they are to be written."""
        for line, row, is_entry in self._file_rows():
            if line == self._header.line:
                yield [*row, *self._added], False
            elif line != self._cut_off_line:
                yield row + [""] * (is_entry * (len(self._headings) - len(row))), is_entry

    def _is_cut_off(self, row: Row) -> bool:
        """A row of the user's own has no mark either, but it has every cell."""
        mark = self.text(row, "classifier")
        return not MARK.fullmatch(mark) and bool(mark or len(row) < len(self._headings))

    def _drop(self, line: int, row: Row, starts_a_path: Callable[[str], bool]) -> None:
        text = self._header.separator.join(row)
        if not starts_a_path(self.text(row, "path")):
            raise self.refusal(f"ends in {text!r}, which is no row of these pictures'")
        logger.warning("Writing the last row again, as it was cut short: %r", text)
        self._cut_off_line = line

    def _place(self, column: str) -> int:
        return self._headings.index(_heading(column))

    def _write(self, rows: Iterable[Row]) -> None:
        def content() -> Iterator[bytes]:
            yield from chain([self._bom], map(self._encoded, rows))
            if self.was_changed_by_others:
                raise CliptuneError(
                    f"Another program has saved {self._path} meanwhile, so it is left as it is. "
                    "Try again."
                )

        write_atomically(self._path.resolve(), content())
        self.is_saved, self._version = True, version_of(self._path)

    def _encoded(self, row: Row) -> bytes:
        csv.writer(text := io.StringIO(), delimiter=self._header.separator).writerow(row)
        return text.getvalue().encode(errors="backslashreplace")


class EditableSheet(LabelSheet):
    """Its `rows` are in memory, and what is changed of them is in the file after `save`."""

    def __init__(self, path: Path, columns: Sequence[str], needed: Sequence[str]) -> None:
        super().__init__(path, columns, needed)
        lines = list(self._lines())
        self._held = [row for row, _ in lines]
        self.rows = [row for row, is_entry in lines if is_entry]

    def cell_of(self, picture: Path) -> str:
        return path_cell(picture, self._path.parent.resolve())

    def update(self, row: Row, values: Mapping[str, object]) -> None:
        super().update(row, values)
        self.is_saved = False

    def add(self, values: Mapping[str, object]) -> None:
        self.update(row := [""] * len(self._headings), values)
        self.rows.append(row)
        self._held.append(row)

    def save(self) -> None:
        if not self.is_saved:
            self._write(self._held)


def path_cell(picture: Path, folder: Path, resolve: Callable[[Path], Path] = Path.resolve) -> str:
    """From the file's own folder, or absolute, so that it holds in any working folder."""
    path = resolve(picture.parent) / picture.name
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
