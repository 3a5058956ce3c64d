"""Benchmarks that are divided by one of CoOp's split files."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cliptune.data.base import SPLITS, Datum, Split
from cliptune.errors import CliptuneError, some_of
from cliptune.files import cache_dir
from cliptune.list_files import read_json

from .benchmark import MAX_GIGABYTES_UNASKED, Benchmark
from .sources import Download, Origin

REMEDY = "Remove it to have the published split file fetched."

Rows = dict[Split, list[tuple[str, int, str]]]


class SplitFileBenchmark(Benchmark):
    """Declares `split_source` too, and a `split_fingerprint` where the published file is known.

    Without a split file CoOp's code makes up one of the same name and sizes. Only the fingerprint
    tells the two apart. The last of `sources` is the mirror, which holds the split file as well.
    """

    split_source: Origin
    split_fingerprint = ""

    @classmethod
    def missing(cls, root: Path) -> Iterator[Download]:
        cached = cls._cached_split_file()
        for images in super().missing(root):
            yield replace(images, companion=cached.name)
        if not cls._split_file(root).is_file():
            mirror = cls.sources[-1:] if cls.gigabytes < MAX_GIGABYTES_UNASKED else ()
            yield Download(f"{cls.__name__}'s split file", cached, (cls.split_source, *mirror))

    def read_classnames(self) -> list[str]:
        file = self._split_file(self.root)
        names: dict[int, str] = {}
        for rows in self._rows.values():
            for _, label, name in rows:
                if names.setdefault(label, name) != name:
                    raise _bad_split(file, f"label {label} is both {names[label]!r} and {name!r}")
        if gaps := [label for label in range(len(names)) if label not in names]:
            raise _bad_split(file, f"its labels skip {some_of(gaps)}")
        return [names[label] for label in range(len(names))]

    def read_split(self, split: Split) -> list[Datum]:
        rows = self._rows[split]
        data = [Datum(f"{self.folder}/{path}", label, 0, name) for path, label, name in rows]
        if split == "test" and data and not any(map(os.path.exists, (d.impath for d in data))):
            raise CliptuneError(
                f"{self.folder} holds none of {self.name}'s test images. Arrange it so that "
                f"{data[0].impath} exists, or move it away to have the dataset downloaded."
            )
        return data

    @cached_property
    def _rows(self) -> Rows:
        file = self._split_file(self.root)
        rows = read_split_file(file)
        if self.split_fingerprint not in ("", fingerprint(rows)):
            self.note(f"{file.name} is not the split that CoOp published.")
        return rows

    @classmethod
    def _split_file(cls, root: Path) -> Path:
        cached = cls._cached_split_file()
        images = cls.locate(root) or root / cls.places[0]
        beside = (folder / cached.name for folder in (images, images.parent, cls.top_folder(root)))
        return next(filter(Path.is_file, beside), cached)

    @classmethod
    def _cached_split_file(cls) -> Path:
        """The data folder may be shared and read-only, so a fetched split file goes here."""
        return cache_dir() / "splits" / f"split_zhou_{cls.__name__}.json"


def read_split_file(file: Path) -> Rows:
    content = read_json(file, REMEDY)
    if not isinstance(content, dict) or not all(isinstance(content.get(s), list) for s in SPLITS):
        raise _bad_split(file, "it needs train, val and test lists of [path, label, name]")
    return {split: [_read_row(row, file) for row in content[split]] for split in SPLITS}


def _read_row(row: object, file: Path) -> tuple[str, int, str]:
    match row:
        case [str(path), label, str() | int() as name] if path and str(name).strip():
            if whole := re.fullmatch(r"(\d{1,9})(\.0)?", str(label)):
                return path, int(whole[1]), str(name)
    raise _bad_split(file, f"{str(row)[:80]} is not [path, label, name]")


def fingerprint(rows: Rows) -> str:
    """The same however the file is formatted. Order counts, because the shots depend on it."""
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]


def _bad_split(file: Path, cause: str) -> CliptuneError:
    return CliptuneError(f"Cannot use the split file {file}: {cause}. {REMEDY}")
