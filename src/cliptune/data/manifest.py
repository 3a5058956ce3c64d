"""Reads a user's CSV file of path, class and optionally split and group."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cliptune.errors import CliptuneError, some_of
from cliptune.files import read_text
from cliptune.list_files import tidy

from .base import Split
from .class_folders import SPLIT_NAMES, Listed
from .listing import entries, is_named_as_image
from .names import spelling_key
from .pictures import Item
from .tables import Header, entries_of, find_header

logger = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv")
# Each column's own name wins over its other names.
COLUMNS = {
    "path": ("filepath", "imagepath", "impath", "file", "filename", "image", "imagefile", "img"),
    "class": ("classname", "label", "labelname", "category"),
    "split": ("set", "subset"),
    "group": (),
}


def find_manifest(folder: Path) -> Path | None:
    """The one CSV file directly in a folder that lists images, if there is one."""
    files = [Path(entry) for entry in entries(folder) if entry.name.lower().endswith(SUFFIXES)]
    manifests = []
    for file in filter(Path.is_file, files):
        header = _find_header(read_text(file))
        # A run's predictions.csv has a path and a label too, and so has `predict`'s output.
        if header and {"prediction", "familiarity"}.isdisjoint(header.headings):
            manifests.append(file)
        else:
            logger.warning(
                "%s is not a list with the columns path and class; it is not used.", file
            )
    if len(manifests) > 1:
        raise CliptuneError(
            f"{folder} holds several lists of images: {some_of([m.name for m in manifests])}. "
            "Give --root one of them, or join them into one with a `split` column."
        )
    return manifests[0] if manifests else None


def read_manifest(file: Path) -> list[Listed]:
    logger.info("Reading the list of images in %s", file)
    examples: dict[Path, Listed] = {}
    for where, record in _records(file):
        split = _checked_split(record, file.parent, where)
        path = _locate(record["path"], file.parent)
        example = split, Item(path, (tidy(record["class"]),), tidy(record.get("group", "")))
        earlier = examples.setdefault(path, example)
        if earlier != example:
            raise CliptuneError(
                f"{where}: {record['path']} is listed before with another class, split or group. "
                "Keep one of the rows."
            )
        if earlier is not example:
            logger.warning("%s repeats an earlier row, and counts once.", where)
    if not examples:
        raise CliptuneError(f"{file} lists no images. Add a row for each below the header.")
    if not any(map(os.path.exists, examples)):
        raise CliptuneError(
            f"None of the images in {file} exists; the first would be {next(iter(examples))}. "
            "Paths start from the file's own folder, or are absolute."
        )
    return list(examples.values())


def _checked_split(record: dict[str, str], folder: Path, where: str) -> Split:
    for column in ("path", "class", "split"):
        if column in record and not tidy(record[column]):
            raise CliptuneError(f"{where}: the {column} is empty. Fill it in or remove the row.")
    if not _is_image(record["path"], folder):
        raise CliptuneError(
            f"{where}: {record['path']!r} is not an image's path. Correct it or remove the row."
        )
    split = SPLIT_NAMES.get(spelling_key(record.get("split", "train")))
    if split is None:
        raise CliptuneError(f"{where}: the split {record['split']!r} is not train, val or test.")
    return split


def _locate(typed: str, folder: Path) -> Path:
    """Allows for Windows' separator, and for macOS storing accents apart from their letters."""
    slashed = os.path.expanduser(typed.replace("\\", "/"))  # noqa: PTH111 (Path's fails on "~a.jpg")
    spellings = (typed, slashed, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD")))
    path = next(filter(os.path.exists, (folder / s for s in spellings)), folder / slashed)
    # Results name an image by its path from the folder, even where that starts with "..".
    return path if path.is_relative_to(folder) else folder / os.path.relpath(path, folder.resolve())


def _records(file: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """The place and the known cells of each row below the header."""
    text = read_text(file)
    if (header := _find_header(text)) is None:
        raise CliptuneError(
            f"{file} has no header row that names the columns `path` and `class`. Add one, with "
            "commas, semicolons or tabs between the cells; `split` and `group` are optional."
        )
    columns = _choose_columns(header.headings, file)

    def is_entry(cells: list[str]) -> bool:
        return bool(cells[columns["class"]]) and _is_image(cells[columns["path"]], file.parent)

    def may_span_lines(column: int, cell: str) -> bool:
        """A note may, but one with a row in it comes of a stray quote."""
        if column in columns.values() and "\n" in cell.strip():
            return False
        pieces = re.split(f"[\n{header.separator}]", cell) if header.separator in cell else []
        return not any(_is_image(piece.strip(' "'), file.parent) for piece in pieces)

    for where, line, cells in entries_of(file, text, header, is_entry, may_span_lines):
        if line < header.line:  # Sorting a sheet can move its header down.
            raise CliptuneError(f"{where} stands above the header. Move the header up.")
        yield where, {column: cells[at] for column, at in columns.items()}


def _is_image(typed: str, folder: Path) -> bool:
    # Path's own test fails on a name that is too long.
    return is_named_as_image(typed) or os.path.isfile(_locate(typed, folder))  # noqa: PTH113


def _choose_columns(headings: list[str], file: Path) -> dict[str, int]:
    columns = {}
    for column in COLUMNS:
        matches = _matches(column, headings)
        if len(matches) > 1:
            raise CliptuneError(
                f"In {file}, the {column} could be any of the columns "
                f"{some_of([headings[index] for index in matches])}. Name just one `{column}`."
            )
        if matches:
            columns[column] = matches[0]
    if unused := [h for index, h in enumerate(headings) if h and index not in columns.values()]:
        logger.info("Columns that are not used: %s.", some_of(unused))
    return columns


def _find_header(text: str) -> Header | None:
    return find_header(text, lambda row: _matches("path", row) and _matches("class", row))


def _matches(column: str, headings: list[str]) -> list[int]:
    names = (column,) if column in headings else COLUMNS[column]
    return [index for index, heading in enumerate(headings) if heading in names]
