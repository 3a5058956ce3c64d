"""Turns a file that lists pictures into rows and columns: CSV, plain text, JSON or JSON lines."""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.data.folders.listing import is_named_as_image
from cliptune.data.folders.locating import PictureIndex
from cliptune.data.names import label_key
from cliptune.errors import CliptuneError
from cliptune.files import read_text

from .csv_files import (
    MAX_ROWS_ABOVE_HEADER,
    SEPARATORS,
    Header,
    Row,
    entries_of,
    find_header,
    headings_of,
    rows_of,
)

logger = logging.getLogger(__name__)

# A column's headings, best first. The first two of each are those that the manual has always had.
PATH_HEADINGS = (
    "path",
    "filepath|imagepath|impath|file|filename|image|imagefile|img",
    "(image|img|picture|photo|relative|rel|full)?(file)?(name|path|ur[il])s?(?<!^name)"
    "|(file|image|picture|photo)s?",
    "(image|img|picture|photo|file)(id|index|key)s?|idcode",
    "id|uuid|name",
)
CLASS_HEADINGS = (
    "class",
    "classname|label|labelname|category",
    "(class|label|category)(id|index|idx|name)?s?|classes|choice|target|species|breed|diagnosis|dx",
)
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)

Records = Iterable[Mapping[str, Any]] | Mapping[int, Mapping[str, Any]]  # Or by their lines.


class NoList(CliptuneError):
    """A file that does not label pictures at all, as opposed to one that does so with a fault."""


class Sheet(NamedTuple):
    file: Path
    titles: list[str]  # The headings as they were typed.
    headings: list[str]
    rows: list[Row]
    classes: tuple[str, ...] = ()  # Those that it vouches for, even if they read as "missing".

    @classmethod
    def of(cls, file: Path, records: Records, unit: str = "entry") -> "Sheet":
        """A record's keys are its columns. A list is a picture's classes, and None is no label."""
        numbered = records if isinstance(records, Mapping) else dict(enumerate(records, start=1))
        titles = list(dict.fromkeys(key for record in numbered.values() for key in record))
        rows = [
            Row(f"{file}, {unit} {line}", line, [as_cell(record.get(key)) for key in titles])
            for line, record in numbered.items()
        ]
        lists = (one for r in numbered.values() for one in r.values() if isinstance(one, list))
        classes = {name for names in lists for name in names if isinstance(name, str)}
        return cls(file, titles, headings_of(titles), rows, tuple(classes))


def read_sheet(file: Path, pictures: PictureIndex) -> Sheet:
    text = read_text(file)
    if file.suffix.lower() in JSON_SUFFIXES:
        return _from_json(file, text)
    header = find_header(text, names_path_and_class) or find_header(text, _names_path_and_more)
    if header is None:
        return _without_header(file, text, pictures)
    [(_, titles)] = rows_of(top := text.split("\n")[header.line - 1], header.separator)
    vouched: tuple[str, ...] = ()
    # R puts all text in quotes, and so only a bare NA is a missing value.
    if top.startswith('"') and text.count('"') > top.count('"'):
        bare = f'("[^"]*")|(?<![^\n{header.separator}])NA(?![^\n{header.separator}])'
        text, before = re.sub(bare, r"\1", text), text
        vouched = ("NA",) * (text != before)
    return Sheet(file, titles, header.headings, _rows(file, text, header, pictures), vouched)


def columns_named(patterns: tuple[str, ...], headings: list[str]) -> list[int]:
    """The columns that match the first pattern that any matches."""
    found = ([at for at, h in enumerate(headings) if re.fullmatch(p, h)] for p in patterns)
    return next(filter(None, found), [])


def names_path_and_class(headings: list[str], best: int | None = None) -> bool:
    return all(columns_named(own[:best], headings) for own in (PATH_HEADINGS, CLASS_HEADINGS))


def _names_path_and_more(headings: list[str]) -> bool:
    return bool(columns_named(PATH_HEADINGS, headings)) and sum(map(bool, headings)) > 1


def _rows(file: Path, text: str, header: Header, pictures: PictureIndex) -> list[Row]:
    at_path, *_ = columns_named(PATH_HEADINGS, header.headings)

    def is_entry(cells: list[str]) -> bool:
        is_header = headings_of(cells[: len(header.headings)]) == header.headings
        return sum(map(bool, cells)) > 1 and not is_header and pictures.is_picture(cells[at_path])

    def may_span_lines(_: int, cell: str) -> bool:
        """A note may, but one with a row in it comes of a stray quote."""
        pieces = re.split(f"[\n{header.separator}]", cell) if header.separator in cell else []
        return not any(pictures.is_picture(piece.strip(' "')) for piece in pieces)

    rows = list(entries_of(file, text, header, is_entry, may_span_lines))
    if rows and rows[0].line < header.line:  # Sorting a sheet can move its header down.
        raise CliptuneError(f"{rows[0].where} stands above the header. Move the header up.")
    return rows


def _without_header(file: Path, text: str, pictures: PictureIndex) -> Sheet:
    """A picture's name and then its class, with at most numbers after them, such as a box."""
    for separator in (*SEPARATORS, " "):
        top = "\n".join(line[:1000] for line in islice(text.split("\n"), MAX_ROWS_ABOVE_HEADER))
        for line, row in rows_of(top[:100_000], separator):
            name, label, *rest = [*map(str.strip, row), ""]
            if not (is_named_as_image(name) and label) or name.startswith("#"):
                continue
            if all(map(NUMBER.fullmatch, numbers := list(filter(None, rest)))):
                headings = ["file", "target", *["number"] * len(numbers)]
                rows = _rows(file, text, Header(separator, line, headings), pictures)
                if not (numbers and NUMBER.fullmatch(label)) or _are_two_levels(file, rows):
                    return Sheet(file, headings, headings, rows)
            break
    raise NoList(
        f"{file} has no header row that names the columns `path` and `class`. Add one, with "
        "commas, semicolons or tabs between the cells; `split` and `group` are optional."
    )


def _are_two_levels(file: Path, rows: list[Row]) -> bool:
    """Whether the numbers are a class's and its coarser class's, and not a box, a size or flags."""
    pairs = {tuple(map(label_key, filter(None, row.cells[1:]))) for row in rows} - {()}
    numbers = {number for pair in pairs for number in pair}
    are_whole = all(len(pair) == 2 for pair in pairs) and all(map(str.isdecimal, numbers))
    if not (are_whole and len({fine for fine, _ in pairs}) == len(pairs)):
        return False
    if are_counted := min(map(int, numbers)) <= 1 < max(map(int, numbers)):
        logger.info("%s has two numbers for each picture. The first is taken as its class.", file)
    return are_counted


def _from_json(file: Path, text: str) -> Sheet:
    is_list = text.lstrip().startswith("[")
    pieces = [text] if is_list or file.suffix.lower() == ".json" else text.split("\n")
    records = {}
    for line, piece in enumerate(pieces, start=1):
        try:
            if piece.strip():
                records[line] = json.loads(piece)
        except (ValueError, RecursionError) as error:
            place = f"{file}, line {line}" if len(pieces) > 1 else file
            raise CliptuneError(f"{place} is not JSON ({error}). Correct it.") from error
    records = dict(enumerate(records[1], start=1)) if is_list else records
    if not all(isinstance(record, dict) for record in records.values()):
        raise NoList(f'{file} is not a list of records such as {{"path": ..., "class": ...}}.')
    records = {line: _from_label_studio(record) for line, record in records.items()}
    return Sheet.of(file, records, "entry" if is_list else "line")


def _from_label_studio(record: dict[str, Any]) -> dict[str, Any]:
    """A task of its full export, in the columns of its CSV export. Other records stay."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            choices = [choice for annotation in annotations for choice in _choices(annotation)]
            return {"annotation_id": "", **data, "class": list(dict.fromkeys(choices)) or None}
    return record


def _choices(annotation: object) -> list[str]:
    match annotation:
        case {"was_cancelled": True}:
            return []
        case {"result": list(results)}:
            return [choice for result in results for choice in _choices(result)]
        case {"value": dict(value)}:  # A box or a region gives its picture its class.
            kinds = (kind for kind in value if kind == "choices" or kind.endswith("labels"))
            return [str(one) for kind in kinds if type(value[kind]) is list for one in value[kind]]
    return []


def as_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case str(text) | [str(text)]:
            return text.strip()
        case [int(number)]:
            return str(number)
    return json.dumps(value, ensure_ascii=False)
