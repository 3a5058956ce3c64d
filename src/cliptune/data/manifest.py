"""Reads a user's CSV file of path, class and optionally split and group."""

import csv
import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.files import read_text
from cliptune.list_files import tidy

from .class_folders import SPLIT_NAMES, Example
from .class_names import spelling_key
from .listing import entries, is_named_as_image
from .tables import Header, find_header, headings_of, rows_of
from .wording import some_of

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


def read_manifest(file: Path) -> list[Example]:
    logger.info("Reading the list of images in %s", file)
    examples: dict[Path, Example] = {}
    for where, record in _records(file):
        example = _example(record, file.parent, where)
        earlier = examples.setdefault(example.path, example)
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


def _example(record: dict[str, str], folder: Path, where: str) -> Example:
    for column in ("path", "class", "split"):
        if column in record and not tidy(record[column]):
            raise CliptuneError(f"{where}: the {column} is empty. Fill it in or remove the row.")
    if not _is_image(record["path"], folder):
        raise CliptuneError(
            f"{where}: {record['path']!r} is not an image's path. Correct it or remove the row."
        )
    split = SPLIT_NAMES.get(spelling_key(record.get("split", "")))
    if "split" in record and split is None:
        raise CliptuneError(f"{where}: the split {record['split']!r} is not train, val or test.")
    path = _locate(record["path"], folder)
    return Example(path, tidy(record["class"]), split, tidy(record.get("group", "")))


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
    if (found := _find_header(text)) is None:
        raise CliptuneError(
            f"{file} has no header row that names the columns `path` and `class`. Add one, with "
            "commas, semicolons or tabs between the cells; `split` and `group` are optional."
        )
    if "\0" in text:
        raise CliptuneError(f"{file} is damaged: it holds zero bytes. Save it again as UTF-8.")
    separator, header_line, headings = found
    columns = _choose_columns(headings, file)
    width = max(index for index, heading in enumerate(headings) if heading) + 1
    line = 0
    try:
        for line, row in rows_of(text, separator):
            where, cells = f"{file}, line {line}", [cell.strip() for cell in row]
            record = {column: (cells + [""] * width)[at] for column, at in columns.items()}
            if any("\n" in cell for cell in record.values()) or any(
                _swallows_rows(cell, separator, file.parent) for cell in row
            ):
                raise CliptuneError(f"{where}: a cell runs on into the next row. Check the quotes.")
            is_remark = cells[0].startswith("#") or headings_of(cells) == headings
            if is_remark or line < header_line:
                if not (record["class"] and _is_image(record["path"], file.parent)):
                    continue
                if line < header_line:  # Sorting a sheet can move its header down.
                    raise CliptuneError(f"{where} stands above the header. Move the header up.")
            if any(cells[width:]):
                raise CliptuneError(
                    f"{where}: there are more cells than headings. Put quotes around a value that "
                    f"contains {separator!r}."
                )
            yield where, record
    except csv.Error as error:
        raise CliptuneError(f"{file}, after line {line}: {error}. Check the quotes.") from error


def _swallows_rows(cell: str, separator: str, folder: Path) -> bool:
    """A note may span lines, but one with a row in it comes of a stray quote."""
    if "\n" not in cell or separator not in cell:
        return False
    pieces = cell.replace("\n", separator).split(separator)
    return any(_is_image(piece.strip(' "'), folder) for piece in pieces)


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
