"""A label file's cells, kept as they are. A spreadsheet may have saved it since we wrote it."""

import codecs
import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from cliptune.data.folders.listing import is_named_as_image
from cliptune.data.folders.locating import locate
from cliptune.data.tables.csv_files import (
    MAX_ROWS_ABOVE_HEADER,
    checked_rows,
    find_header,
    headings_of,
    refuse_zero_bytes,
)
from cliptune.errors import CliptuneError
from cliptune.files import relative_path, write_atomically, write_failure
from cliptune.spreadsheet import guarded, unguarded

logger = logging.getLogger(__name__)

MARK = re.compile(r"v(\d+)-(\w{10})")
ROWS_AT_ONCE = 256

Row = list[str]


class Version(NamedTuple):
    time: int
    size: int
    inode: int


class LabelSheet:
    """It is read a row at a time, as it may have millions.

    What is written gets the file's own separator, decimal sign and order of columns. Those of
    `columns` that it lacks are added, but for the `needed`. In a file that is appended to, a last
    row that was cut off is dropped if it is about one of the `pictures`.
    """

    def __init__(
        self,
        path: Path,
        columns: Sequence[str],
        needed: Sequence[str] = ("path", "class"),
        pictures: Collection[Path] | None = None,
    ) -> None:
        self._path, self._columns, self._version = path, columns, version_of(path)
        self._bom, self._decimal_sign, self._cut_off_line = b"", ".", 0
        self._ends_whole, self._resolve = False, lru_cache(Path.resolve)
        top = "".join(islice(self._text_lines(), MAX_ROWS_ABOVE_HEADER))
        if not (header := find_header(top, lambda headings: {*needed} <= {*headings})):
            raise self.refusal(f"lacks one of the columns {', '.join(needed)}")
        self._header, self.headings = header, header.headings
        self._places = _places_of(self.headings)
        last = None
        for line, row, is_entry in self._file_rows():
            last = (line, row) if is_entry else last
            if is_entry and "," in self.text(row, "probability"):
                self._decimal_sign = ","
        if pictures is not None and not self._ends_whole and last and self._is_cut_off(last[1]):
            self._drop(*last, pictures)
        counts = Counter(self.headings)
        if twice := [column for column in columns if counts[_heading(column)] > 1]:
            raise CliptuneError(f"{path} has two columns {twice[0]!r}. Rename your own.")
        self._added = [column for column in columns if not self.has(column)]
        self.headings = [*header.headings, *headings_of(self._added)]
        self._places = _places_of(self.headings)
        self.is_saved = self._ends_whole and not self._added

    @property
    def was_changed_by_others(self) -> bool:
        return version_of(self._path) != self._version

    def entries(self) -> Iterator[Row]:
        return (row for row, is_entry in self._lines() if is_entry)

    def rewrite(self, edit: Callable[[Row], None]) -> None:
        """With each entry as `edit` leaves it; a cleared one goes. Open the file anew then."""

        def edited() -> Iterator[Row]:
            for row, is_entry in self._lines():
                if is_entry:
                    edit(row)
                yield from [row] if row else ()

        self._write(edited())

    def has(self, column: str) -> bool:
        return _heading(column) in self._places

    def text(self, row: Row, column: str) -> str:
        at = self._places.get(_heading(column), len(row))
        return unguarded(row[at].strip()) if at < len(row) else ""

    def cells(self, row: Row) -> dict[str, str]:
        """By heading, of the columns that the file had."""
        return {heading: self.text(row, heading) for heading in self._header.headings}

    def cell_of(self, picture: Path) -> str:
        """From the file's folder, so that both can be moved, unless they share only the root."""
        path, folder = self._real(picture), self._resolve(self._path.parent)
        is_near = path.parts[:2] == folder.parts[:2]
        text = relative_path(path, folder) if is_near else str(path)
        text = text.encode(errors="backslashreplace").decode()
        return f"./{text}" if text[0].isspace() else text  # A reader drops a cell's padding.

    def picture_at(self, cell: str) -> Path:
        return self._real(locate(cell, self._resolve(self._path.parent)))

    def picture_of(self, row: Row) -> Path:
        return self.picture_at(self.text(row, "path"))

    def update(self, row: Row, values: Mapping[str, object]) -> None:
        """A value is left out if the file has no such column."""
        for column, value in values.items():
            if isinstance(value, float):
                cell = str(round(value, 6)).replace(".", self._decimal_sign)
            else:
                cell = "" if value is None else guarded(str(value))
            if (at := self._places.get(_heading(column))) is not None and row[at] != cell:
                row[at], self.is_saved = cell, False

    def append(self, values: Mapping[str, object]) -> None:
        """It is in the file at once."""
        self.update(row := [""] * len(self.headings), values)
        try:
            with self._path.open("ab") as file:
                file.write(self._encoded(row))
        except OSError as error:
            raise write_failure(self._path, error) from error
        self._version = version_of(self._path)

    def refusal(self, reason: str) -> CliptuneError:
        return CliptuneError(f"{self._path} {reason}. It is left as it is; give another --output.")

    def _real(self, picture: Path) -> Path:
        return self._resolve(picture.parent) / picture.name

    def _text_lines(self) -> Iterator[str]:
        if not (self._version and self._version.size):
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
            is_listed = is_named_as_image(cells[self._places["path"]]) and not self.has(
                "classifier"
            )
            return is_listed or any(map(MARK.fullmatch, cells))

        rows = checked_rows(self._path, self._text_lines(), header, is_entry, may_span_lines)
        return ((line, row, bool(cells)) for line, row, cells in rows)

    def _lines(self) -> Iterator[tuple[Row, bool]]:
        """As they are to be written."""
        for line, row, is_entry in self._file_rows():
            if line == self._header.line:
                yield [*row, *self._added], False
            elif line != self._cut_off_line:
                yield row + [""] * (is_entry * (len(self.headings) - len(row))), is_entry

    def _is_cut_off(self, row: Row) -> bool:
        """A row of the user's own has no mark either, but it has every cell."""
        mark = self.text(row, "classifier")
        return not MARK.fullmatch(mark) and bool(mark or len(row) < len(self.headings))

    def _drop(self, line: int, row: Row, pictures: Collection[Path]) -> None:
        text = self._header.separator.join(row)
        if not any(self.cell_of(one).startswith(self.text(row, "path")) for one in pictures):
            raise self.refusal(f"ends in {text!r}, which is no row of these pictures'")
        logger.warning("Writing the last row again, as it was cut short: %r", text)
        self._cut_off_line = line

    def _write(self, rows: Iterable[Row]) -> None:
        def content() -> Iterator[bytes]:
            yield self._bom
            left = iter(rows)
            while some := list(islice(left, ROWS_AT_ONCE)):
                yield self._encoded(*some)
            if self.was_changed_by_others:
                raise CliptuneError(
                    f"Another program has saved {self._path} meanwhile, so it is left as it is. "
                    "Try again."
                )

        write_atomically(self._path.resolve(), content())
        self.is_saved, self._version = True, version_of(self._path)

    def _encoded(self, *rows: Row) -> bytes:
        csv.writer(text := io.StringIO(), delimiter=self._header.separator).writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")


class EditableSheet(LabelSheet):
    """Its `rows` are in memory, and what is changed of them is in the file after `save`."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        super().__init__(path, columns)
        lines = list(self._lines())
        self._held = [row for row, _ in lines]
        self.rows = [row for row, is_entry in lines if is_entry]

    def add(self, values: Mapping[str, object]) -> Row:
        self.update(row := [""] * len(self.headings), values)
        self.rows.append(row)
        self._held.append(row)
        return row

    def save(self) -> None:
        if not self.is_saved:
            self._write(self._held)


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


def _places_of(headings: Sequence[str]) -> dict[str, int]:
    return {heading: at for at, heading in reversed(list(enumerate(headings)))}


def version_of(path: Path) -> Version | None:
    with suppress(OSError):
        return Version((status := path.stat()).st_mtime_ns, status.st_size, status.st_ino)
    return None
