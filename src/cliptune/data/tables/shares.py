"""Reads how common each class is, from a JSON or a CSV file."""

import re
from pathlib import Path
from typing import Any

from cliptune.errors import CliptuneError
from cliptune.files import read_text
from cliptune.list_files import is_json, read_json, tidy

from .csv_files import Header, entries_of, find_header

FORM = 'Write a row for each class, such as `cat,0.9`, or JSON such as {"cat": 0.9, "dog": 0.1}.'
CLASS_HEADING = re.compile("(class|label|category)(name)?|name")
SHARE_HEADING = re.compile("(share|prior|probability|frequency|count|weight|percent(age)?)s?")
NUMBER = re.compile(r"(\d*[.,]?\d+(?:e[-+]?\d+)?) ?(%?)", re.IGNORECASE)
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def read_shares(path: Path) -> dict[str, Any]:
    """Shares, percentages or counts, by the class's label."""
    if is_json(path, text := read_text(path)):
        if not isinstance(shares := read_json(path, FORM), dict):
            raise CliptuneError(f"{path} does not say which class each share is for. {FORM}")
        return shares
    header = find_header(text, _columns) or _implied_header(path, text)
    at_class, at_share = _columns(header.headings) or (0, 1)
    shares, units = {}, set()
    rows = entries_of(path, text, header, lambda cells: bool(NUMBER.fullmatch(cells[at_share])))
    for where, _, cells in rows:
        label, number = tidy(cells[at_class]), NUMBER.fullmatch(cells[at_share])
        if not label or not number or label in shares:
            raise CliptuneError(f"{where} needs a class of its own and a number. {FORM}")
        if THOUSANDS.fullmatch(number[0]):
            raise CliptuneError(
                f"{where}: is {number[1]} in thousands? Write it with no separator, or with fewer "
                "decimals."
            )
        shares[label] = float(number[1].replace(",", ".")) / (100 if number[2] else 1)
        units.add(number[2])
    if len(units) > 1:
        raise CliptuneError(f"{path} has numbers with % and without. Write them all alike.")
    return shares


def _columns(headings: list[str]) -> tuple[int, int] | None:
    classes, shares = (
        [at for at, heading in enumerate(headings) if pattern.fullmatch(heading)]
        for pattern in (CLASS_HEADING, SHARE_HEADING)
    )
    return (classes[0], shares[0]) if classes and shares else None


def _implied_header(path: Path, text: str) -> Header:
    """A comma comes last, as beside another separator it is a decimal sign."""
    for separator in "\t;|,":
        row = rf"[^\n]+?{re.escape(separator)} *\"?{NUMBER.pattern}"
        if found := re.search(f"^{row}", text, re.MULTILINE | re.IGNORECASE):
            return Header(separator, text.count("\n", 0, found.start()) + 1, ["", ""])
    raise CliptuneError(f"{path} has no class with a number beside it. {FORM}")
