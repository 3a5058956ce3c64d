"""Class names as people type them."""

import logging
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.files import read_text

logger = logging.getLogger(__name__)

HEADING = re.compile(r"(class|label|name|category|categorie|class ?name)(e?s)?|.*:|[-=_*]+")
BULLET = re.compile(r"([-*•]|n\d{8}) ")  # or a WordNet id
NUMBER = re.compile(r"(\d+)([.):,;\t] *| )(?=\S)")
COLUMNS = re.compile(r"[,;|]\S|\t")


def tidy(name: str) -> str:
    """Without padding, doubled or invisible spaces, and with accents as single characters."""
    visible = re.sub("[\0\u200b\ufeff]", "", name)
    return " ".join(unicodedata.normalize("NFC", visible).split())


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
    """One name a line. Blank lines, `#` comments, bullets, numbering and quotes are dropped."""
    numbered = enumerate(map(str.strip, read_text(Path(path)).splitlines()), start=1)
    lines = {n: line.rstrip(",;\t ") for n, line in numbered if not line.startswith("#")}
    lines = {number: line for number, line in lines.items() if tidy(line)}
    names: dict[str, str] = {}
    for number, line in zip(lines, _without_list_marks(list(lines.values())), strict=True):
        quoted = re.fullmatch(r'"([^"]+)"|\'([^\']+)\'|“(.+)”', line)
        name = tidy(line[1:-1] if quoted else line)
        key = spelling_key(name)
        if not quoted and (HEADING.fullmatch(key) or not any(map(str.isalnum, key))):
            problem = "looks like a heading. Remove it, or put it in quotes if it is a class"
        elif not quoted and (COLUMNS.search(line) or (len(lines) == 1 and re.search("[,;]", line))):
            problem = "seems to hold several entries. Write one name a line, or put it in quotes"
        elif key in names:
            problem = "is there twice. Remove one, or word them differently"
        else:
            names[key] = name
            continue
        raise CliptuneError(f"{path}, line {number}: {line[:80]!r} {problem}.")
    if len(names) < 2:
        raise CliptuneError(f"{path} names fewer than two classes. Write one name a line.")
    return list(names.values())


def _without_list_marks(lines: list[str]) -> list[str]:
    """Marks count only if every line has one, and numbers only if they count the lines."""
    bullets = [mark for line in lines if (mark := BULLET.match(line))]
    numbers = [mark for line in lines if (mark := NUMBER.match(line))]
    counts = [int(mark[1]) for mark in numbers]
    if len(bullets) == len(lines):
        return [mark.string[mark.end() :].strip() for mark in bullets]
    # "1 dollar, 2 dollars" are names; with bare spaces, only a count from 0 is surely numbering.
    punctuated = all(mark[2] != " " for mark in numbers)
    if counts == list(range(len(lines))) or (
        punctuated and counts == list(range(1, len(lines) + 1))
    ):
        return [mark.string[mark.end() :] for mark in numbers]
    return lines
