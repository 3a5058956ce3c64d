"""Puts users' names into a report's sentences and cells."""

import re

_PART = r"[^\s/\\,:()\[\]]+"
_PATH = re.compile(
    rf"(?<![^\s(\[:])(?:(?:[A-Z]:|~|\.\.?)?(?:[/\\]{_PART})+|{_PART}(?:[/\\]{_PART}){{2,}})[/\\]?"
)


def printable(text: str) -> str:
    """Line breaks, terminal escapes and other control characters, spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def without_paths(text: str) -> str:
    """Each path by its last part. "ViT-B/16" and a name on the Hub have one slash, and stay."""
    return _PATH.sub(lambda path: re.split(r"[/\\]", path[0].rstrip("/\\"))[-1], text)
