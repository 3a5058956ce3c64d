"""Sorts runs that no protocol lists into rows. Only seeds of one experiment share a cell."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .finished import FinishedRun, recipe_of
from .sheet import Entry, Row, Sheet, grouped

BASELINE = "ZeroshotCLIP"
# The published recipes change these from one dataset to another, or with the shots.
_FOLLOWS_THE_DATASET = "OPTIM.MAX_EPOCH"


@dataclass
class _Described:
    run: FinishedRun
    dataset: str
    settings: dict[str, Any]
    source: str = ""
    start: str = ""
    shown: list[str] = field(default_factory=list)

    def label(self, without: str = "") -> str:
        details = [
            f"{key.rpartition('.')[2]} {str(self.settings[key]) or 'none'}"
            for key in self.shown
            if key != without
        ]
        details += [f"trained on {self.source}"] * bool(self.source)
        name = self.run.results["trainer"] + (f" + {self.start}" if self.start else "")
        return f"{name} ({', '.join(details)})" if details else name

    def family(self) -> tuple[str, bool]:
        """Its trainer and its table: base and new classes have a table of their own."""
        return self.run.results["trainer"], self.run.results["classes"] == "all"

    def cell(self) -> tuple[str, ...]:
        return self.label(), self.run.results["backbone"], self.dataset, self.run.results["classes"]


def label_runs(runs: list[FinishedRun], top: Path) -> Sheet:
    """Each row is named by its trainer and by the settings in which that trainer's runs differ."""
    described = [_describe(run) for run in runs]
    _tell_folders_apart(described)
    entries = []
    for family in grouped(described, _Described.family).values():
        family = _with_source_columns(family)
        _show_differences(family)
        entries += _entries(family, top)
    entries.sort(key=_reading_order)
    return Sheet("runs", f"Runs in {top}", entries, BASELINE)


def _describe(run: FinishedRun) -> _Described:
    results, training = run.results, run.training
    settings = recipe_of(training.config, training.trains) or dict(results.get("options", {}))
    settings |= {"split": results.get("split"), "max_samples": results.get("max_samples")}
    item = _Described(run, results["dataset"], settings)
    if training is run:
        starts = results.get("started_from", ())
        item.start = " + ".join(dict.fromkeys(s.get("trainer") or "checkpoint" for s in starts))
        if starts:
            settings["from"] = " ".join(_without_seed(start["path"]) for start in starts)
    elif training.config["DATASET.NAME"] != item.dataset:
        item.source = training.config["DATASET.NAME"]
    if training.trains:
        settings["training classes"] = training.config.get("DATASET.SUBSAMPLE_CLASSES")
    return item


def _tell_folders_apart(described: list[_Described]) -> None:
    """A user's own datasets all have one name, so add the folder where there are several."""
    for same_name in grouped(described, lambda item: item.dataset).values():
        own = [item for item in same_name if not item.run.results.get("official_data")]
        if len({item.run.config.get("DATASET.ROOT") for item in own}) > 1:
            for item in own:
                item.dataset += f" ({item.run.config.get('DATASET.ROOT')})"


def _with_source_columns(family: list[_Described]) -> list[_Described]:
    """Puts a model's result on its own dataset into the row of its results on others."""
    sources = {item.run.training.folder.resolve() for item in family if item.source}
    at_home = [item for item in family if not item.source]
    moved = [item for item in at_home if item.run.training.folder.resolve() in sources]
    transfers = [item for item in family if item.source]
    transfers += [replace(item, source=item.run.results["dataset"]) for item in moved]
    return transfers if len(moved) == len(at_home) else at_home + transfers


def _show_differences(family: list[_Described]) -> None:
    def differs(items: list[_Described], key: str) -> bool:
        return len({repr(item.settings[key]) for item in items if key in item.settings}) > 1

    keys = dict.fromkeys(key for item in family for key in item.settings)
    for same_start in grouped(family, lambda item: item.start).values():
        for key in keys:
            among = same_start if key == "from" else family
            if key != _FOLLOWS_THE_DATASET and differs(among, key):
                for item in same_start:
                    item.shown = item.shown + [key] * (item.settings.get(key) is not None)
    for row in grouped(family, _Described.label).values():
        cells = grouped(row, _Described.cell).values()
        if any(differs(cell, _FOLLOWS_THE_DATASET) for cell in cells):
            for item in row:
                item.shown = [*item.shown, _FOLLOWS_THE_DATASET]


def _entries(family: list[_Described], top: Path) -> list[Entry]:
    axis = _curve_axis(family)
    entries = []
    for cell in grouped(family, _Described.cell).values():
        # Two runs with one seed differ in something not seen here, or are copies.
        repeated = len({item.run.results["seed"] for item in cell}) < len(cell)
        for item in cell:
            row = Row(item.label(), source=item.source)
            if repeated:
                row = row._replace(label=f"{row.label} [{item.run.folder.relative_to(top)}]")
            elif axis in item.shown:
                x = item.settings[axis]
                row = Row(row.label, item.label(axis), axis.rpartition(".")[2], x, item.source)
            elif item.source:
                row = row._replace(series=replace(item, source="").label())
            entries.append(Entry(row, item.dataset, item.run))
    return entries


def _curve_axis(family: list[_Described]) -> str:
    """The numeric setting that takes the most values, if any takes two."""
    values: dict[str, set[float]] = {}
    for item in family:
        for key in item.shown:
            values.setdefault(key, set()).add(_position(item.settings.get(key)))
    numeric = [key for key, seen in values.items() if len(seen) > 1 and min(seen) >= 0]
    return max(numeric, key=lambda key: len(values[key]), default="")


def _position(value: object) -> float:
    # NUM_SHOTS -1 (all images) has no place on an axis, any more than a word has.
    return value if isinstance(value, int | float) and not isinstance(value, bool) else -1


def _reading_order(entry: Entry) -> tuple[object, ...]:
    row = entry.row
    return not row.label.startswith(BASELINE), row.series or row.label, row.x or 0, row.label


def _without_seed(path: str) -> str:
    return re.sub(r"seed\d+", "seed*", path)
