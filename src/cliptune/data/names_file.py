"""Reads a user's file of names: a JSON object, or a CSV file of label and name."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.file_kinds import Kind, refuse_misplaced
from cliptune.files import read_text
from cliptune.list_files import JSON_START, read_json, tidy

from .names import WNID, NameTable, label_key, name_table
from .tables import SEPARATORS, Header, find_header, headings_of, rows_of

LABEL_HEADING = re.compile(r"(class|label|category|folder|wnid|id|index|code)(id|index|number)?")
NAME_HEADING = re.compile(r"(class|label|category)?(name|synonym|description|word|text)s?\d*")
JSON_FORM = 'Write {"LABEL": "name", "OTHER LABEL": ["name", "another name"]}.'


def read_names(path: str | os.PathLike[str], labels: Sequence[str] = ()) -> NameTable:
    """`labels` are those known already. By them, a CSV file is read even with no header."""
    path = Path(path).expanduser()
    refuse_misplaced(path, Kind.NAMES)
    text = read_text(path)
    if path.suffix.lower() == ".json" or JSON_START.match(text):
        table = _from_json(path)
    else:
        names: dict[str, list[str]] = defaultdict(list)
        known, spellings = set(labels), {label_key(label): label for label in labels}
        for label, cells in _csv_rows(path, text, labels):
            own = label if label in known else spellings.setdefault(label_key(label), label)
            names[own] += cells
        table = name_table(names, path)
    if not table:
        raise CliptuneError(f"{path} has no names. Give each label with its name.")
    return table


def _from_json(path: Path) -> NameTable:
    contents = read_json(path, JSON_FORM)
    if not isinstance(contents, dict):
        raise CliptuneError(f"{path} does not say which label each name is for. {JSON_FORM}")
    # In ImageNet's usual index, a WordNet id stands before each name.
    return {
        label: tuple(name for name in names if not WNID.fullmatch(name)) or names
        for label, names in name_table(contents, path).items()
    }


def _csv_rows(path: Path, text: str, labels: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    known = set(map(label_key, labels))
    header = find_header(text, _columns) or _implied_header(path, text, known)
    at_label, at_names = _columns(header.headings) or (0, range(1, len(header.headings)))
    width = max(at_label, *at_names, *(at for at, h in enumerate(header.headings) if h)) + 1
    line = 0
    try:
        for line, row in rows_of(text, header.separator):
            where, cells = f"{path}, line {line}", [*map(tidy, row), *[""] * width]
            label, names = cells[at_label], [cells[at] for at in at_names if cells[at]]
            is_remark = cells[0].startswith("#") and not re.fullmatch(r"#\w+", cells[0])
            is_remark = is_remark or headings_of(row) == header.headings
            if (is_remark or line < header.line) and not (names and label_key(label) in known):
                continue
            if any("\n" in cell.strip() for cell in row):
                raise CliptuneError(f"{where}: a cell runs on into the next row. Check the quotes.")
            if any(cells[width:]):
                raise CliptuneError(
                    f"{where}: there are more cells than in the first row. Put quotes around a "
                    f"name that contains {header.separator!r}, or give each name its own row."
                )
            if not label or not names:
                raise CliptuneError(f"{where} needs a label and a name. Fill it in or remove it.")
            if not header.line and len(names) > 1 and any(map(str.isdecimal, names)):
                raise CliptuneError(
                    f"{where}: is the number a name? Add a header, `label,name,...`."
                )
            yield label, names
    except csv.Error as error:
        raise CliptuneError(f"{path}, after line {line}: {error}. Check the quotes.") from error


def _columns(headings: list[str]) -> tuple[int, list[int]] | None:
    labels = [at for at, heading in enumerate(headings) if LABEL_HEADING.fullmatch(heading)]
    names = [at for at, heading in enumerate(headings) if NAME_HEADING.fullmatch(heading)]
    if len(labels) > 1 and "label" in headings:  # Beside a column that numbers the rows.
        labels = [headings.index("label")]
    return (labels[0], names) if len(labels) == 1 and names else None


def _implied_header(path: Path, text: str, known: set[str]) -> Header:
    for separator in SEPARATORS:
        _, first = next(rows_of(text[: csv.field_size_limit()], separator), (0, []))
        if len(filled := list(filter(tidy, first))) > 1 and label_key(first[0]) in known:
            return Header(separator, 0, [""] * len(filled))
    raise CliptuneError(
        f"{path} has no header row with one column `label` and a column `name`. Add one, with "
        "commas, semicolons or tabs between the cells."
    )
