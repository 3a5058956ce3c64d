"""Reads a list of class names that somebody typed."""

from pathlib import Path

from cliptune.files import read_text


def read_class_names(path: str | Path) -> list[str]:
    """One class name a line."""
    return [line.strip() for line in read_text(Path(path)).splitlines() if line.strip()]
