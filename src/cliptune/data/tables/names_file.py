"""Reads classes and their names as people give them: a list, a dict, JSON or a CSV file."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cliptune.data.names import WNID, Names, NameTable, label_key, spelling_key
from cliptune.errors import CliptuneError, advising, some_of
from cliptune.files import read_text
from cliptune.list_files import SEVERAL_ENTRIES, is_json, read_json, read_list, tidy

from .csv_files import SEPARATORS, Header, entries_of, find_header, rows_of

MAX_NAMES_A_CLASS = 1000
LIST_HEADING = re.compile(
    r"(class|label|name|category|categorie|class ?name)(e?s)?|.*[:\[]|[-=_*]+"
)
COLUMNS = re.compile(r"[,;|]\S")
LABEL_HEADING = re.compile(
    r"(class|label|category|folder|wnid|id|index|code)(id|index|number)?(int|str)?"
)
NAME_HEADING = re.compile(r"(class|label|category)?(name|synonym|description|word|text)s?\d*(str)?")
JSON_FORM = 'Write {"LABEL": "name", "OTHER LABEL": ["name", "another name"]}.'

GivenNames = Mapping[Any, str | Sequence[str]] | str | os.PathLike[str] | None


def read_class_names(path: str | Path) -> list[str]:
    """A JSON list, or one name a line, less comments, bullets, numbering and quotes."""
    path = Path(path)
    if path.name == "log.txt" and path.with_name("run.json").is_file():
        raise CliptuneError(f"{path} is a run's log. --classes takes a file with one name a line.")
    entries = read_list(path)
    names: dict[str, str] = {}
    for entry in entries:
        key = spelling_key(entry.text)
        if "{}" in entry.text:
            raise entry.refusal("is a template. --classes takes the names that go into one")
        if not entry.quoted:
            if LIST_HEADING.fullmatch(key) or not any(map(str.isalnum, key)):
                raise entry.refusal(
                    "looks like a heading. Remove it, or put it in quotes if it is a class"
                )
            if COLUMNS.search(entry.text) or (len(entries) == 1 and re.search("[,;]", key)):
                raise entry.refusal(SEVERAL_ENTRIES)
        if key in names:
            raise entry.refusal("is there twice. Remove one, or word them differently")
        names[key] = entry.text
    if len(names) < 2:
        raise CliptuneError(f"{path} names fewer than two classes. Write one name a line.")
    return list(names.values())


def read_names(given: GivenNames, labels: Sequence[str] = ()) -> NameTable:
    """From a dict, or a file. By the `labels` that are known, a CSV file needs no header."""
    if given is None or isinstance(given, Mapping):
        return _checked(given or {}, "the names")
    if not isinstance(given, str | os.PathLike):
        raise CliptuneError(
            f"The names are a {type(given).__name__}. Give a dict from labels to names, or a file."
        )
    path = Path(given).expanduser()
    with advising("--names takes a JSON or a CSV file of labels and their names."):
        text = read_text(path)
    if not (table := _from_json(path) if is_json(path, text) else _from_csv(path, text, labels)):
        raise CliptuneError(f"{path} has no names. Give each label with its name.")
    return table


def read_descriptions(path: str | Path, labels: Sequence[str]) -> list[Names]:
    """Each label's texts, from a names file that has them all."""
    table = read_names(path, labels)
    by_key = {label_key(label): texts for label, texts in table.items()}
    if missing := [one for one in labels if one not in table and label_key(one) not in by_key]:
        raise CliptuneError(
            f"{path} does not describe {some_of(missing)}. Its labels are {some_of(table)}."
        )
    return [table.get(label) or by_key[label_key(label)] for label in labels]


def _checked(given: Mapping[Any, Any], source: object) -> NameTable:
    """Checks a mapping from each label to a text, or to a list of texts."""
    table: NameTable = {}
    for label, value in given.items():
        texts = list(value) if isinstance(value, list | tuple) else [value]
        if not texts or not all(isinstance(text, str) and tidy(text) for text in texts):
            raise CliptuneError(
                f"In {source}, {label!r} needs a name, or a list of names, and none may be blank."
            )
        if len(texts) > MAX_NAMES_A_CLASS:
            raise CliptuneError(
                f"In {source}, {label!r} has more than {MAX_NAMES_A_CLASS:,} names. Keep fewer."
            )
        table[tidy(str(label))] = tuple(dict.fromkeys(map(tidy, texts)))
    return table


def _from_json(path: Path) -> NameTable:
    contents = read_json(path, JSON_FORM)
    if not isinstance(contents, dict):
        raise CliptuneError(f"{path} does not say which label each name is for. {JSON_FORM}")
    # In ImageNet's usual index, a WordNet id stands before each name.
    return {
        label: tuple(name for name in names if not WNID.fullmatch(name)) or names
        for label, names in _checked(contents, path).items()
    }


def _from_csv(path: Path, text: str, labels: Sequence[str]) -> NameTable:
    exact, known = set(labels), {label_key(label): label for label in labels}
    header = find_header(text, _columns) or _implied_header(path, text, known)
    at_label, at_names = _columns(header.headings) or (0, range(1, len(header.headings)))

    def is_entry(cells: list[str]) -> bool:
        is_named = any(cells[at] for at in at_names) and label_key(cells[at_label]) in known
        return is_named or bool(re.fullmatch(r"#\w+", cells[0]))

    spellings, table = dict(known), defaultdict[str, list[str]](list)
    for where, _, cells in entries_of(path, text, header, is_entry):
        label, names = tidy(cells[at_label]), [cells[at] for at in at_names if tidy(cells[at])]
        if not label or not names:
            raise CliptuneError(f"{where} needs a label and a name. Fill it in or remove it.")
        if not header.line and len(names) > 1 and any(map(str.isdecimal, names)):
            raise CliptuneError(f"{where}: is the number a name? Add a header, `label,name,...`.")
        table[label if label in exact else spellings.setdefault(label_key(label), label)] += names
    return _checked(table, path)


def _columns(headings: list[str]) -> tuple[int, list[int]] | None:
    labels = [at for at, heading in enumerate(headings) if LABEL_HEADING.fullmatch(heading)]
    names = [at for at, heading in enumerate(headings) if NAME_HEADING.fullmatch(heading)]
    if len(labels) > 1 and "label" in headings:  # Beside a column that numbers the rows.
        labels = [headings.index("label")]
    return (labels[0], names) if len(labels) == 1 and names else None


def _implied_header(path: Path, text: str, known: Mapping[str, str]) -> Header:
    for separator in SEPARATORS:
        _, first = next(rows_of(text[: csv.field_size_limit()], separator), (0, []))
        if len(filled := list(filter(tidy, first))) > 1 and label_key(first[0]) in known:
            return Header(separator, 0, [""] * len(filled))
    raise CliptuneError(
        f"{path} has no header row with one column `label` and a column `name`. Add one, with "
        "commas, semicolons or tabs between the cells. A plain list of classes is for --classes."
    )
