"""Prints each picture's top classes as soon as they are known."""

import heapq
import json
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from cliptune.classifier.prediction import NO_LABEL, UNKNOWN, Prediction
from cliptune.data.labels.cells import ANSWERED_BY, WHOLE
from cliptune.progress import print_now
from cliptune.report.table import table
from cliptune.spreadsheet import to_csv

HEADER = ("path", "rank", "class", "probability")
LONGEST_PATHS = 1000  # Letters differ in width, so the longest path may not be the widest.

Top = Sequence[tuple[str, float | None]]


class Listing:
    count = 0

    def __init__(self, top_k: int, further: Sequence[str] = ()) -> None:
        """`further` are the columns for those fields of a prediction."""
        self._top_k, self._further, self._header = top_k, further, (*HEADER, *further)

    def add(self, path: Path, prediction: Prediction) -> None:
        print_now(self._text(str(path), prediction))
        self.count += 1

    def close(self) -> None:
        pass

    def _text(self, path: str, prediction: Prediction) -> str:
        raise NotImplementedError

    def _rows(self, prediction: Prediction) -> list[tuple[Any, ...]]:
        """Without the path."""
        top: Top = prediction.top(self._top_k)
        if prediction.labels is not None:
            top = [(prediction.name, prediction.probability)]
        ranked = enumerate([(UNKNOWN, None)] if prediction.label == NO_LABEL else top, start=1)
        fields = vars(prediction) | {ANSWERED_BY: prediction.answered_by or WHOLE}
        return [(rank, *pair, *map(fields.get, self._further)) for rank, pair in ranked]


def listing(
    style: str,
    paths: Iterable[Path],
    labels: Sequence[str],
    top_k: int,
    detailed: bool,
    further: Sequence[str],
) -> Listing:
    """Without `detailed`, a JSON record has its two released keys and no more."""
    if style == "table":
        return _Table(top_k, further, paths, [*labels, UNKNOWN])
    return _Json(top_k, detailed) if style == "json" else _Csv(top_k, further)


class _Table(Listing):
    def __init__(
        self, top_k: int, further: Sequence[str], paths: Iterable[Path], classnames: Sequence[str]
    ) -> None:
        super().__init__(top_k, further)
        # A line cannot be widened once it is printed, so the columns fit whatever may come.
        longest = heapq.nlargest(LONGEST_PATHS, map(str, paths), key=len)
        anything = zip_longest(longest, (), classnames, *[()] * (1 + len(further)), fillvalue="")
        self._head = table(self._header, anything).splitlines()[:2]

    def _text(self, path: str, prediction: Prediction) -> str:
        rows = [
            (path if rank == 1 else "", rank, name, _shown(p, ".1%"), *map(_shown, further))
            for rank, name, p, *further in self._rows(prediction)
        ]
        widest = self._head[1].split()
        lines = table(self._header, [widest, *rows]).splitlines()[-len(rows) :]
        return "\n".join(lines if self.count else [*self._head, *lines]) + "\n"


def _shown(cell: float | str | None, style: str = ".1f") -> str:
    return format(cell, style) if isinstance(cell, float) else cell or ""


class _Csv(Listing):
    def _text(self, path: str, prediction: Prediction) -> str:
        rows = [
            (path, *(round(cell, 6) if isinstance(cell, float) else cell for cell in row))
            for row in self._rows(prediction)
        ]
        return to_csv(rows if self.count else [self._header, *rows])


class _Json(Listing):
    def __init__(self, top_k: int, detailed: bool) -> None:
        super().__init__(top_k)
        self._detailed = detailed
        print_now("[")

    def close(self) -> None:
        print_now("\n]\n")

    def _text(self, path: str, prediction: Prediction) -> str:
        whole = prediction.to_dict(self._top_k)
        record = {"path": path, **(whole if self._detailed else {"top": whole["top"]})}
        separator = ",\n" if self.count else "\n"
        return separator + textwrap.indent(json.dumps(record, indent=2), "  ")
