"""Prints each picture's top classes as soon as they are known."""

import heapq
import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from cliptune.classifier.prediction import NO_LABEL, UNKNOWN, Prediction
from cliptune.progress import print_now
from cliptune.report.table import table
from cliptune.spreadsheet import to_csv

HEADER = ("path", "rank", "class", "probability")
LONGEST_PATHS = 1000  # Letters differ in width, so the longest path may not be the widest.

Top = Sequence[tuple[str, float | None]]


class Listing:
    count = 0

    def __init__(self, top_k: int) -> None:
        self._top_k = top_k

    def add(self, path: Path, prediction: Prediction) -> None:
        print_now(self._text(str(path), prediction))
        self.count += 1

    def close(self) -> None:
        pass

    def _text(self, path: str, prediction: Prediction) -> str:
        raise NotImplementedError

    def _ranks(self, prediction: Prediction) -> Iterator[tuple[int, tuple[str, float | None]]]:
        top: Top = prediction.top(self._top_k)
        if prediction.labels is not None:
            top = [(prediction.name, prediction.probability)]
        return enumerate([(UNKNOWN, None)] if prediction.label == NO_LABEL else top, start=1)


def listing(
    style: str, paths: Iterable[Path], labels: Sequence[str], top_k: int, detailed: bool
) -> Listing:
    """Without `detailed`, a JSON record has its two released keys and no more."""
    if style == "table":
        return _Table(top_k, paths, [*labels, UNKNOWN])
    return _Json(top_k, detailed) if style == "json" else _Csv(top_k)


class _Table(Listing):
    def __init__(self, top_k: int, paths: Iterable[Path], classnames: Sequence[str]) -> None:
        super().__init__(top_k)
        # A line cannot be widened once it is printed, so the columns fit whatever may come.
        longest = heapq.nlargest(LONGEST_PATHS, map(str, paths), key=len)
        anything = zip_longest(longest, (), classnames, (), fillvalue="")
        self._head = table(HEADER, anything).splitlines()[:2]

    def _text(self, path: str, prediction: Prediction) -> str:
        rows = [
            (
                path if rank == 1 else "",
                rank,
                name,
                "" if probability is None else f"{probability:.1%}",
            )
            for rank, (name, probability) in self._ranks(prediction)
        ]
        widest = self._head[1].split()
        lines = table(HEADER, [widest, *rows]).splitlines()[-len(rows) :]
        return "\n".join(lines if self.count else [*self._head, *lines]) + "\n"


class _Csv(Listing):
    def _text(self, path: str, prediction: Prediction) -> str:
        rows = [
            (path, rank, name, p and round(p, 6)) for rank, (name, p) in self._ranks(prediction)
        ]
        return to_csv(rows if self.count else [HEADER, *rows])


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
