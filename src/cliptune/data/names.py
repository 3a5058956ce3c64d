"""The words that the model reads for a label: one name, or several synonyms or descriptions."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from cliptune.errors import CliptuneError
from cliptune.files import read_text
from cliptune.list_files import tidy

from .class_names import CODE, spelling_key
from .wording import some_of

logger = logging.getLogger(__name__)

MOST_NAMES_A_CLASS = 1000
WNID = re.compile(r"n\d{8}(?!\d)")

Names = tuple[str, ...]
NameTable = dict[str, Names]  # By label, as it was typed.


def label_key(label: str) -> str:
    """A spreadsheet turns the folder 007 into 7, or 7.0."""
    key = spelling_key(label)
    return (number[1].lstrip("0") or "0") if (number := re.fullmatch(r"(\d+)(\.0+)?", key)) else key


def name_table(given: Mapping[Any, Any], source: object = "the names") -> NameTable:
    """Checks a mapping from each label to a text, or to a list of texts."""
    table: NameTable = {}
    for label, value in given.items():
        texts = list(value) if isinstance(value, list | tuple) else [value]
        if not texts or not all(isinstance(text, str) and tidy(text) for text in texts):
            raise CliptuneError(
                f"In {source}, {label!r} needs a name, or a list of names, and none may be blank."
            )
        if len(texts) > MOST_NAMES_A_CLASS:
            raise CliptuneError(
                f"In {source}, {label!r} has more than {MOST_NAMES_A_CLASS:,} names. Keep fewer."
            )
        table[tidy(str(label))] = tuple(dict.fromkeys(map(tidy, texts)))
    return table


def names_for(labels: Sequence[str], table: NameTable, source: object = "the names") -> list[Names]:
    """A label that the table lacks is read as it is, or as ImageNet's name for a WordNet id."""
    by_key = _by_key(table)
    entries = [label if label in table else by_key.get(label_key(label)) for label in labels]
    names = [
        table[entry] if entry is not None else (_imagenet_name(label) or label,)
        for label, entry in zip(labels, entries, strict=True)
    ]
    missing = [own[0] for own, entry in zip(names, entries, strict=True) if entry is None]
    if table and (len(missing) == len(labels) or any(map(CODE.fullmatch, missing))):
        raise CliptuneError(
            f"There is no name for {some_of(missing)} in {source}, whose labels are "
            f"{some_of(table)}. Give each label on the left, and its name on the right."
        )
    if table and missing:
        logger.info("Not in %s, so read as they are: %s.", source, some_of(missing))
    return names


def other_labels(labels: Iterable[str], listed: Iterable[str]) -> list[str]:
    """Those that are only `listed`, each in its first spelling."""
    known = set(map(label_key, labels))
    others = {label_key(label): label for label in reversed(list(listed))}
    return [label for key, label in reversed(others.items()) if key not in known]


@cache
def read_wnids(name: str) -> list[str]:
    """The WordNet ids of a dataset's classes, in label order."""
    return read_text(Path(__file__).parent / "wnids" / f"{name}.txt").split()


def _by_key(table: NameTable) -> dict[str, str]:
    by_key: dict[str, str] = {}
    for label in table:
        if table[other := by_key.setdefault(label_key(label), label)] != table[label]:
            raise CliptuneError(f"{other!r} and {label!r} are one label with two names. Keep one.")
    return by_key


def _imagenet_name(label: str) -> str | None:
    if not (wnid := WNID.match(label)) or wnid[0] not in read_wnids("imagenet"):
        return None
    from open_clip import IMAGENET_CLASSNAMES  # Slow: it imports torch.

    return IMAGENET_CLASSNAMES[read_wnids("imagenet").index(wnid[0])]
