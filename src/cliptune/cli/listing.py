"""Prints each picture's top classes as soon as they are known."""

import json
import textwrap
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from cliptune.progress import print_now
from cliptune.report.spreadsheet import to_csv

from .table import table

HEADER = ("path", "rank", "class", "probability")

Top = list[tuple[str, float]]


class Listing:
    count = 0

    def add(self, path: str, top: Top) -> None:
        print_now(self._text(path, top))
        self.count += 1

    def close(self) -> None:
        pass

    def _text(self, path: str, top: Top) -> str:
        raise NotImplementedError


def listing(style: str, paths: Sequence[Path], classnames: Sequence[str]) -> Listing:
    if style == "table":
        return _Table(paths, classnames)
    return _Json() if style == "json" else _Csv()


class _Table(Listing):
    def __init__(self, paths: Sequence[Path], classnames: Sequence[str]) -> None:
        # A line cannot be widened once it is printed, so the columns fit whatever may come.
        anything = zip_longest(paths, (), classnames, (), fillvalue="")
        self._head = table(HEADER, anything).splitlines()[:2]

    def _text(self, path: str, top: Top) -> str:
        rows = [
            (path if rank == 1 else "", rank, name, f"{probability:.1%}")
            for rank, (name, probability) in enumerate(top, start=1)
        ]
        widest = self._head[1].split()
        lines = table(HEADER, [widest, *rows]).splitlines()[-len(rows) :]
        return "\n".join(lines if self.count else [*self._head, *lines]) + "\n"


class _Csv(Listing):
    def _text(self, path: str, top: Top) -> str:
        rows = [(path, rank, name, round(p, 6)) for rank, (name, p) in enumerate(top, start=1)]
        return to_csv(rows if self.count else [HEADER, *rows])


class _Json(Listing):
    def __init__(self) -> None:
        print_now("[")

    def close(self) -> None:
        print_now("\n]\n")

    def _text(self, path: str, top: Top) -> str:
        record = {"path": path, "top": [{"class": name, "probability": p} for name, p in top]}
        separator = ",\n" if self.count else "\n"
        return separator + textwrap.indent(json.dumps(record, indent=2), "  ")
