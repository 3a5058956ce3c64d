"""Class names as people type them."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.file_kinds import Kind, refuse_misplaced
from cliptune.list_files import SEVERAL_ENTRIES, read_list, tidy

from .wording import some_of

logger = logging.getLogger(__name__)

HEADING = re.compile(r"(class|label|name|category|categorie|class ?name)(e?s)?|.*[:\[]|[-=_*]+")
COLUMNS = re.compile(r"[,;|]\S")
JOINED = re.compile(r"[|;]|,[^\s\d]|^\[['\"]")
CODE = re.compile(r"(class|label)?[ _]?\d+|n\d{8}.*|\d{3}\.\D.*", re.IGNORECASE)


def spelling_key(name: str) -> str:
    """Equal for names that give the same prompt: case, underscores and a full stop don't count."""
    return tidy(unicodedata.normalize("NFKC", name).replace("_", " ").rstrip(". ")).casefold()


def unify_spellings(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to the first one that differs from it only as `spelling_key` allows."""
    first: dict[str, str] = {}
    unified = {}
    for name in dict.fromkeys(names):
        unified[name] = first.setdefault(spelling_key(name), tidy(name))
        if unified[name] != tidy(name):
            logger.warning("%r is taken to be the same as %r.", name, unified[name])
    return unified


def read_class_names(path: str | Path) -> list[str]:
    """A JSON list, or one name a line, less comments, bullets, numbering and quotes."""
    refuse_misplaced(path, Kind.CLASS_LIST)
    entries = read_list(Path(path))
    names: dict[str, str] = {}
    for entry in entries:
        key = spelling_key(entry.text)
        if not entry.quoted:
            if HEADING.fullmatch(key) or not any(map(str.isalnum, key)):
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


def warn_of_doubtful_names(names: Sequence[str]) -> None:
    """Of those that are allowed, but would give a poor result for no visible reason."""
    counts = Counter(map(spelling_key, names))

    def is_joined(name: str) -> bool:
        parts = {spelling_key(part) for part in re.split(r"[,/+&]| and ", name)}
        words = set(spelling_key(name).split())
        return bool(JOINED.search(name)) or any(
            len(pieces) > 1 and pieces <= counts.keys() for pieces in (parts, words)
        )

    if repeated := [name for name in names if counts[spelling_key(name)] > 1]:
        logger.warning("Classes of one name share its probability: %s.", some_of(repeated))
    if joined := [repr(name) for name in names if is_joined(name)]:
        logger.warning(
            "These look like several labels, but each is taken as one class: %s. An image can "
            "have only one label.",
            some_of(joined),
        )
    if len(codes := [name for name in names if CODE.fullmatch(name)]) > len(names) / 2:
        logger.warning(
            "CLIP reads class names, and these have numbers or WordNet ids: %s. Give their words "
            "with --names, or DATASET.NAMES.",
            some_of(codes),
        )
