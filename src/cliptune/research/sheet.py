"""A sheet: finished runs, each with the row it belongs to. Tables and plots are made from one."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.errors import CliptuneError
from cliptune.files import read_text, write_atomically
from cliptune.grouping import grouped
from cliptune.report.finished import FinishedRun, readable_run

from .columns import pictures_of, short_names
from .estimates import Gain

INDEX_FILE = "protocol.json"
INDEX_FORMAT = 1


class Row(NamedTuple):
    """A row of a table. Rows that share a `series` are points of a curve or lines of a heat map."""

    label: str
    series: str = ""
    # The swept setting and its value here.
    axis: str = ""
    x: float | None = None
    # The dataset it was trained on, where it is tested on others.
    source: str = ""


class Published(NamedTuple):
    """A paper's accuracies for one run: by group, or under "" for the whole test set."""

    source: str
    accuracies: Mapping[str, float]
    # Where the paper gives only that: the number of its datasets, and the mean over them.
    average: tuple[int, float] | None = None


@dataclass
class Entry:
    row: Row
    dataset: str
    run: FinishedRun
    published: Published | None = None
    # Against the baseline's run with that seed.
    gain: Gain | None = None
    baseline_seed: int | None = None
    pictures: str = ""  # Which of the dataset's, where the runs on it differ in that.

    @property
    def heading(self) -> str:
        return f"{self.dataset} ({self.pictures})" if self.pictures else self.dataset

    @property
    def backbone(self) -> str:
        return self.run.results["backbone"]

    @property
    def seed(self) -> int:
        return self.run.results["seed"]

    @property
    def half(self) -> str:
        """Which half of the classes it was tested on; empty for all of them."""
        return {"base": "Base", "new": "New"}.get(self.run.results["classes"], "")

    @property
    def tested_on(self) -> str:
        return f"{self.dataset}, {self.half.lower()} classes" if self.half else self.dataset

    @property
    def column(self) -> tuple[str, str]:
        """Equal for the entries that a table sets against one another."""
        return self.backbone, self.tested_on


@dataclass
class ResultsTable:
    name: str
    title: str
    entries: list[Entry]
    # The label of the row that gains are measured from.
    baseline: str = ""
    notes: list[str] = field(default_factory=list)
    trials: list[Path] = field(default_factory=list)  # Runs that only served to make a choice.

    def keep_apart(self) -> "ResultsTable":
        """No two sets of pictures share a column, and no two runs of one seed a cell."""
        for column in grouped(self.entries, lambda entry: entry.column).values():
            for entry, name in zip(column, pictures_of([e.run for e in column]), strict=True):
                entry.pictures = name
            for cell in grouped(column, lambda e: (e.row.label, e.pictures, e.seed)).values():
                folders = [str(entry.run.folder.resolve()) for entry in cell]
                for entry, name in zip(cell, short_names(folders), strict=True):
                    if len(set(folders)) > 1:
                        entry.row = Row(f"{entry.row.label} [{name}]", source=entry.row.source)
        return self

    def by_backbone(self) -> "dict[str, ResultsTable]":
        backbones = grouped(self.entries, lambda entry: entry.backbone)
        return {name: replace(self, entries=entries) for name, entries in backbones.items()}


def write_index(folder: Path, cells: Iterable[tuple[Row, str, str]], **fields: Any) -> None:
    """Record a protocol's cells: a row, a dataset, and a run folder relative to `folder`."""
    listed = [{"row": row._asdict(), "dataset": data, "run": run} for row, data, run in cells]
    index = {"format": INDEX_FORMAT, **fields, "cells": listed}
    write_atomically(folder / INDEX_FILE, json.dumps(index, indent=1) + "\n")


def read_index(folder: Path) -> dict[str, Any]:
    path = folder / INDEX_FILE
    remedy = "Move it away and run `cliptune reproduce` again; finished runs are kept."
    try:
        index = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise CliptuneError(f"{path} is damaged: {error}. {remedy}") from error
    if not isinstance(index, dict) or index.get("format") != INDEX_FORMAT or "cells" not in index:
        raise CliptuneError(f"{path} was not written by this version of cliptune. {remedy}")
    return index


def protocol_sheet(folder: Path) -> ResultsTable:
    """The finished runs among those that the index in `folder` lists."""
    index = read_index(folder)
    entries, given = [], []
    for cell in index["cells"]:
        if run := readable_run(folder / cell["run"]):
            entries.append(Entry(Row(**cell["row"]), run.dataset, run))
            given.append(cell.get("dataset") or Path(cell["run"]).parts[-3])
    # Several of the protocol's datasets may be of one class, as all folders are.
    pairs = zip(entries, given, strict=True)
    for kind, alike in grouped(pairs, lambda pair: pair[0].run.results["dataset"]).items():
        names = short_names([name for _, name in alike])
        if len(set(names)) > 1 or (kind == "Folder" and names[0] != "folder"):
            for (entry, _), name in zip(alike, names, strict=True):
                entry.dataset = name.removesuffix(".yaml") + entry.run.shift
    notes, trials = index.get("notes", []), [folder / run for run in index.get("trials", ())]
    return ResultsTable(
        index["name"], index["title"], entries, index["baseline"], notes, trials
    ).keep_apart()
