"""The error that users are meant to read."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice

MOST_NAMES_LISTED = 30
# As torch says it on a GPU and on a CPU. Only some of these have a class of their own.
_OUT_OF_MEMORY = re.compile(r"out of memory|DefaultCPUAllocator|_STATUS_ALLOC_FAILED")


class CliptuneError(Exception):
    """Bad input. The message names the cause and the remedy; commands show it with no traceback."""


def unknown_name(kind: str, name: str, known: Iterable[str], advice: str = "") -> CliptuneError:
    """The error for a mistyped name, with the nearest match and, if they are few, all choices."""
    by_lowercase = {choice.lower(): choice for choice in known}
    sentences = [f"Unknown {kind} {name!r}."]
    if nearest := get_close_matches(name.lower(), by_lowercase, n=1):
        sentences.append(f"Did you mean {by_lowercase[nearest[0]]!r}?")
    if 0 < len(by_lowercase) <= MOST_NAMES_LISTED:
        sentences.append(f"Choose from: {', '.join(sorted(by_lowercase.values()))}.")
    return CliptuneError(" ".join([*sentences, advice]).strip())


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Adds a sentence to an error, such as what a flag takes: its file's reader does not know."""
    try:
        yield
    except CliptuneError as error:
        raise CliptuneError(f"{error} {advice}") from error


def is_out_of_memory(error: Exception) -> bool:
    return "MemoryError" in type(error).__name__ or bool(_OUT_OF_MEMORY.search(str(error)))


def some_of(names: Collection[object], most: int = 5, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    shown = separator.join(map(str, islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
