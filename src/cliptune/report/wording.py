"""Puts users' names into a report's sentences and cells."""

MOST_NAMED = 4


def printable(text: str) -> str:
    """Line breaks, terminal escapes and other control characters, spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some_of(texts: list[str], separator: str = ", ") -> str:
    more = [f"and {len(texts) - MOST_NAMED:,} more"] if len(texts) > MOST_NAMED else []
    return separator.join([*texts[:MOST_NAMED], *more])
