"""Benchmarks that are divided by one of CoOp's split files."""

import hashlib
import json
from functools import cached_property
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.files import read_text

from .base import SPLITS, Datum, Split
from .benchmark import Benchmark
from .sources import Source

Rows = dict[Split, list[tuple[str, int, str]]]


class SplitFileBenchmark(Benchmark):
    """`split_fingerprint` tells the published split from one that CoOp's code made up."""

    split_source: Source
    split_fingerprint = ""

    def read_classnames(self) -> list[str]:
        names = {label: name for rows in self._rows.values() for _, label, name in rows}
        return [names[label] for label in range(len(names))]

    def read_split(self, split: Split) -> list[Datum]:
        return [
            Datum(f"{self.folder}/{path}", label, classname=name)
            for path, label, name in self._rows[split]
        ]

    @cached_property
    def _rows(self) -> Rows:
        return json.loads(read_text(self.folder.parent / f"split_zhou_{self.name}.json"))
