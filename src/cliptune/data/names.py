"""Matches labels, however they are spelled, with the words that the model reads for them."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from cliptune.errors import CliptuneError, some_of
from cliptune.files import read_text
from cliptune.grouping import grouped
from cliptune.list_files import tidy

logger = logging.getLogger(__name__)

JOINER = "|"  # Between the labels of one picture.
JOINERS_IN_TABLES = "|;"
JOINED = re.compile(r"[|;]|,[^\s\d]|^\[['\"]")
CODE = re.compile(r"(class|label)?[ _]?\d+|n\d{8}.*|\d{3}\.\D.*|/[mg]/\w+", re.IGNORECASE)
WNID = re.compile(r"n\d{8}(?!\d)")
NEGATION = re.compile(r"(?:not[ -].+|neither.*|none of .+)|(?:no[ -]|non|not|without )(.+)")
COMPLEMENT = ("something else", "anything else")  # The names of a class such as "not a dog".
GENERAL_WORDS = (
    *("object", "thing", "animal", "plant", "person", "vehicle", "building", "landscape", "food"),
    *("tool", "furniture", "document", "texture", "room"),
)

Names = tuple[str, ...]
NameTable = dict[str, Names]  # By label, as it was typed.


def spelling_key(name: str) -> str:
    """Equal for names that give the same prompt: case, underscores and a full stop don't count."""
    return tidy(unicodedata.normalize("NFKC", name).replace("_", " ").rstrip(". ")).casefold()


def label_key(label: str) -> str:
    """A spreadsheet turns the folder 007 into 7, or 7.0."""
    key = spelling_key(label)
    number = re.fullmatch(r"(\d+)(\.0+|,00?)?", key)
    return (number[1].lstrip("0") or "0") if number else key


def join_labels(labels: Iterable[str]) -> str:
    return JOINER.join(labels)


def split_labels(text: str, joiners: str = JOINER) -> list[str]:
    """The labels of one picture, without padding. A blank text has none."""
    return list(filter(None, map(str.strip, re.split(f"[{joiners}]", text))))


def unify_spellings(names: Iterable[str], key: Callable[[str], str] = label_key) -> dict[str, str]:
    """Maps each name to the first of its `key`; 017 comes before 17, which has lost its zero."""
    first: dict[str, str] = {}
    unified = {}
    for name in sorted(dict.fromkeys(names), key=lambda name: not re.fullmatch(r"0\d+", name)):
        unified[name] = first.setdefault(key(name), tidy(name))
        if unified[name] != tidy(name):
            logger.warning("%r is taken to be the same as %r.", name, unified[name])
    return unified


def names_for(
    labels: Sequence[str],
    table: NameTable,
    source: object = "the names",
    stored: NameTable | None = None,
) -> list[Names]:
    """A label that the table lacks keeps its `stored` names; failing those it is read as it is, or
    as ImageNet's name for a WordNet id.
    """
    by_key, stored = _by_key(table), stored or {}
    entries = [label if label in table else by_key.get(label_key(label)) for label in labels]
    kept = {label_key(label): names for label, names in stored.items()}
    names: list[Names] = []
    missing: list[str] = []
    for label, entry in zip(labels, entries, strict=True):
        known = stored.get(label, kept.get(label_key(label))) if entry is None else table[entry]
        names.append(known or (_imagenet_name(label) or label,))
        missing += [] if known else names[-1]
    if table and entries.count(None) == len(labels):
        missing = list(labels)
    if table and (len(missing) == len(labels) or any(map(CODE.fullmatch, missing))):
        raise CliptuneError(
            f"There is no name for {some_of(missing)} in {source}, whose labels are "
            f"{some_of(table)}. Give each label on the left, and its name on the right."
        )
    if table and missing:
        logger.info("Not in %s, so read as they are: %s.", source, some_of(missing))
    return names


def with_complement(names: list[Names]) -> list[Names]:
    """To the model, "not a dog" is much like "a dog". So it reads neutral names for such a class,
    which then gets the pictures that fit none of the others.
    """
    keys = [spelling_key(first) for first, *_ in names]
    negated = [at for at in range(len(keys)) if _is_negation(keys[at], keys)]
    if len(negated) > 1:
        logger.warning(
            "The model does not understand negation, so it needs labels to tell these apart: %s.",
            some_of([names[at][0] for at in negated]),
        )
    elif negated and len(names[at := negated[0]]) == 1:
        logger.info("%r is taken for whatever fits none of the other classes.", names[at][0])
        return [*names[:at], COMPLEMENT, *names[at + 1 :]]
    return names


def general_words(names: Iterable[str]) -> list[str]:
    """For whatever is none of these classes."""
    keys = {re.sub("^an? |s$", "", spelling_key(name)) for name in names}
    keys |= {"person"} if keys & {"people", "human"} else set()
    return [word for word in GENERAL_WORDS if word not in keys] or [*COMPLEMENT]


def _is_negation(name: str, names: Sequence[str]) -> bool:
    """Beside `stop` and `parking`, `no parking` is a thing of its own."""
    if not (found := NEGATION.fullmatch(name)):
        return False
    others = (re.sub("^(with |has )?(an? )?", "", other) for other in names if other != name)
    return not found[1] or all(other.removesuffix("s") in found[1] for other in others)


def merged_labels(labels: Sequence[str], table: NameTable) -> dict[str, str]:
    """The labels to which the table gives the same names, each with the first of those."""
    by_key = _by_key(table)
    names = {label: table.get(by_key.get(label_key(label), ""), (label,)) for label in labels}
    merged: dict[str, str] = {}
    for members in grouped(labels, lambda one: tuple(map(spelling_key, names[one]))).values():
        if len(members) > 1:
            others = {*(label for label in labels if label not in members), *merged.values()}
            is_taken = label_key(name := names[members[0]][0]) in map(label_key, others)
            merged |= dict.fromkeys(members, members[0] if is_taken else name)
    return merged


def other_labels(labels: Iterable[str], listed: Iterable[str]) -> list[str]:
    """Those that are only `listed`, each in its first spelling."""
    known = set(map(label_key, labels))
    others = {label_key(label): label for label in reversed(list(listed))}
    return [label for key, label in reversed(others.items()) if key not in known]


def joined_names(names: Sequence[str]) -> list[str]:
    """Those that look like several labels in one."""
    keys = set(map(spelling_key, names))

    def is_joined(name: str) -> bool:
        parts = {spelling_key(part) for part in re.split(r"[,/+&]| and ", name)}
        words = set(spelling_key(name).split())
        return bool(JOINED.search(name)) or any(
            len(pieces) > 1 and pieces <= keys for pieces in (parts, words)
        )

    return list(filter(is_joined, names))


def likely_slips(labels: Sequence[str], counts: Sequence[int]) -> list[str]:
    """The labels of a single picture that are nearly those of a larger class."""
    larger = [label for label, count in zip(labels, counts, strict=True) if count > 2]
    return [
        f"{label!r} for {meant!r}"
        for label, count in zip(labels, counts, strict=True)
        if count == 1 and not re.search(r"\d", label)
        for meant in get_close_matches(label, larger, n=1, cutoff=0.8)
    ]


def warn_of_doubtful_names(names: Sequence[str]) -> None:
    """Of those that are allowed, but would give a poor result for no visible reason."""
    counts = Counter(map(spelling_key, names))
    if repeated := [name for name in names if counts[spelling_key(name)] > 1]:
        logger.warning(
            "These classes have the same name, so zero-shot cannot tell them apart: %s.",
            some_of(repeated),
        )
    if joined := list(map(repr, joined_names(names))):
        logger.warning(
            "These look like several labels, but each is taken as one class: %s. Only "
            "`fit --multi-label` takes several for an image, joined by |.",
            some_of(joined),
        )
    if len(codes := [name for name in names if CODE.fullmatch(name)]) > len(names) / 2:
        logger.warning(
            "CLIP reads class names, and these have numbers or WordNet ids: %s. Give their words "
            "with --names, or DATASET.NAMES.",
            some_of(codes),
        )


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
