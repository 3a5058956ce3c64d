"""Phrases that several messages share."""

from collections.abc import Collection
from itertools import islice


def some_of(names: Collection[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(map(str, islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
