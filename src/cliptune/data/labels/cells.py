"""The columns of our label files, and what their cells mean."""

import ast
import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress

from cliptune.data.names import JOINERS_IN_TABLES, join_labels, label_key, split_labels
from cliptune.list_files import tidy

GUESS, REASON, STATUS, CHECKSUM, REVISION = "guess", "reason", "status", "checksum", "revision"
# Why a picture was suggested.
TYPICAL, UNSURE, ODD, RANDOM = "typical", "unsure", "odd", "random"
CHOSEN = "chosen"  # The reason of one that the user went looking for.
SKIPPED, NONE_OF_THESE, CONFIRMED = "skipped", "none of these", "confirmed"  # Its status.
NO_CLASS = "none"  # The label of a picture that has been looked at, and shows none of the classes.
REJECTED = "unknown"  # What `predict --reject` answers.

# As R, pandas, databases, statistics packages and spreadsheets in several languages say it.
MISSING = re.compile(r"NA|<NA>|N/A|n/a|NaN|nan|NULL|null|\\N|[.?-]|#N/?[ABDV]|#[^\sa-z]+[!?]")
GROUPED_DIGITS = re.compile(r"\d{1,3}( \d{3})+")
LIST_OF_LABELS = re.compile(r"""\{["']choices["']:.*\}|\[(["'\d].*)?\]""")

Answer = tuple[str, ...] | str | None  # A picture's classes, which may be none; SKIPPED; or None.
# The column that `predict --fast` adds, and its cells.
ANSWERED_BY, SMALL, INT8, WHOLE = "answered_by", "small", "int8", "whole"


def is_missing(text: str, classes: Container[str] = ()) -> bool:
    """`classes` are the keys of known ones, which count however they read."""
    return not text or bool(MISSING.fullmatch(text) and label_key(text) not in classes)


def labels_in_cell(text: str, classes: Container[str] = ()) -> tuple[str, ...] | None:
    """None for no label. Names that are joined by | stay one label here."""
    if LIST_OF_LABELS.fullmatch(text):  # As JSON, pandas and Label Studio write several labels.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            listed = ast.literal_eval(text)
            listed = listed["choices"] if isinstance(listed, dict) else listed
            return tuple(dict.fromkeys(tidy(str(label)) for label in listed))
    if is_missing(text, classes):
        return None
    return (text.replace(" ", "") if GROUPED_DIGITS.fullmatch(text) else text,)


def names_in_cell(text: str, classes: Container[str] = ()) -> tuple[str, ...] | None:
    """Each class on its own, so that NO_CLASS gives an empty tuple."""
    if (labels := labels_in_cell(tidy(text), classes)) is None:
        return None
    names = (name for label in labels for name in split_labels(label, JOINERS_IN_TABLES))
    return tuple(name for name in names if label_key(name) not in ("", NO_CLASS))


def cell_of_names(names: Iterable[str] | None) -> str:
    return "" if names is None else join_labels(names) or NO_CLASS


def are_same_classes(first: str, second: str) -> bool:
    keys = [set(map(label_key, split_labels(cell))) - {NO_CLASS} for cell in (first, second)]
    return keys[0] == keys[1]


def reason_in(cells: Mapping[str, str]) -> str:
    """Of a row, by heading. One that was added by hand to a file of ours is no random picture."""
    is_ours = REASON in cells and (CHECKSUM in cells or STATUS in cells)
    return label_key(cells.get(REASON, "")) or CHOSEN * (is_ours and not cells.get(CHECKSUM))


def is_picked(reason: str) -> bool:
    """A label with no reason comes from the user's own table, which is taken for a fair sample."""
    return reason not in (RANDOM, "")
