"""Lists that people keep in files, of class names or of templates: one a line, or JSON."""

import json
import logging
import re
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from .errors import CliptuneError, advising
from .files import read_text

logger = logging.getLogger(__name__)

JSON_START = re.compile(r"""\s*(\[\s*["'\[{]|\{\s*(["']|\d+:))""")
BULLET = re.compile(r"[-*•]\s+|n\d{8}\s+")  # or a WordNet id
# Before a digit, punctuation belongs to the name: "1.5 litres", "1:1 scale", "1 - 2 years".
NUMBER = re.compile(r"(\d{1,9})(\t|[.)]\s|([.):,;]|\s+[-\u2013—=:|]>?\s)(?!\s*\d))\s*(?=\S)")
BARE_NUMBER = re.compile(r"""(\d{1,9})\s+(?=[^\W\d]|["'“])""")
QUOTED = re.compile(r""""((?:[^"]|"")+)"|'([^']+)'|“([^“”]+)”|\u2018([^\u2018]+)\u2019""")
STRAY_QUOTES = re.compile(r"""^["“][^"”]*$|^["'].*["'](,.*)?$|\[["']|["'”]\s*,\s*["'“]""")

LIST_FORM = 'Write a list of texts, ["first", "second"], or a plain file with one a line.'
SEVERAL_ENTRIES = "seems to hold several entries. Write one a line, or put it in quotes"


class Entry(NamedTuple):
    """What is `quoted`, as all of JSON is, is meant as it stands, however odd it looks."""

    text: str
    place: str
    quoted: bool = False

    def refusal(self, problem: str) -> CliptuneError:
        return CliptuneError(f"{self.place}: {self.text[:80]!r} {problem}.")


def tidy(text: str) -> str:
    """Without padding, doubled or invisible spaces, and with accents as single characters."""
    visible = re.sub("[\0\u200b\ufeff]", "", text)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def read_list(path: Path) -> list[Entry]:
    """Of a plain list, blank lines, comments, bullets, numbering and quotes are dropped."""
    with advising(LIST_FORM):
        text = read_text(path)
    if is_json(path, text):
        return _json_entries(path)
    if path.suffix.lower() in (".yaml", ".yml"):  # Its settings would pass for entries.
        raise CliptuneError(f"{path} is YAML, which is not read here. {LIST_FORM}")
    lines = [
        Entry(line.strip().rstrip(",;\t "), f"{path}, line {number}")
        for number, line in enumerate(text.splitlines(), start=1)
    ]
    lines = [line for line in lines if tidy(line.text) and not _is_comment(line)]
    return [_unquoted(line) for line in _without_marks(lines)]


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".json" or bool(JSON_START.match(text))


def read_json(path: Path, remedy: str) -> Any:
    """A key that is given twice is refused, as only one of its values could be kept."""

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise CliptuneError(f"{path} has an object with the same key twice. {remedy}")
        return members

    try:
        return json.loads(read_text(path), object_pairs_hook=as_dict)
    except (ValueError, RecursionError) as error:
        raise CliptuneError(f"{path} is not JSON ({error}). {remedy}") from error


def _json_entries(path: Path) -> list[Entry]:
    texts = read_json(path, LIST_FORM)
    if not isinstance(texts, list):
        raise CliptuneError(f"{path} is JSON, but not a list. {LIST_FORM}")
    entries = []
    for number, text in enumerate(texts, start=1):
        if not isinstance(text, str) or not tidy(text):
            raise CliptuneError(f"{path}, entry {number} is blank or not a text. {LIST_FORM}")
        entries.append(Entry(tidy(text), f"{path}, entry {number}", quoted=True))
    return entries


def _is_comment(line: Entry) -> bool:
    remedy = "Put it in quotes if it is an entry, or a space after the # if it is a comment"
    if re.match(r"#\d", line.text):
        raise line.refusal(f"could be a comment. {remedy}")
    if re.match(r"#+[^#\s]", line.text):
        logger.warning("%s: %r is left out. %s.", line.place, line.text, remedy)
    return line.text.startswith("#")


def _without_marks(lines: list[Entry]) -> list[Entry]:
    """Marks count only if every line has one, and numbers only if they count the lines."""
    for pattern, firsts in ((BULLET, ()), (NUMBER, (0, 1)), (BARE_NUMBER, (0,))):
        marks = [mark for line in lines if (mark := pattern.match(line.text))]
        if len(marks) <= len(lines) / 2:
            continue
        if len(marks) == len(lines) and (not firsts or any(_count(marks, n) for n in firsts)):
            if pattern is BARE_NUMBER:  # "0 cat" is numbered, but "0 stars" is a name.
                logger.warning(
                    "%s: the lines are taken to be numbered, and their numbers are dropped. Put "
                    "each line in quotes if its number belongs to it.",
                    lines[0].place,
                )
            return [line._replace(text=pattern.sub("", line.text, count=1)) for line in lines]
        if pattern is not BARE_NUMBER:
            raise next(line for line in lines if pattern.match(line.text)).refusal(
                "has a bullet or number, but the list is not marked or counted throughout. Remove "
                "the marks, or put each line in quotes if they belong to it"
            )
    return lines


def _count(numbers: list[re.Match[str]], first: int) -> bool:
    return all(int(number[1]) == count for count, number in enumerate(numbers, start=first))


def _unquoted(line: Entry) -> Entry:
    if (quoted := QUOTED.fullmatch(line.text)) and tidy(inside := line.text[1:-1]):
        return Entry(tidy(inside.replace('""', '"') if quoted[1] else inside), line.place, True)
    if STRAY_QUOTES.search(line.text):
        raise line.refusal(
            "has quotes that do not enclose one entry. Write one a line, or the file as a JSON list"
        )
    if "\t" in line.text:
        raise line.refusal(SEVERAL_ENTRIES)
    return line._replace(text=tidy(line.text))
