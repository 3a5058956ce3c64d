"""Finds the runs under a folder, and sorts those that no protocol lists into rows."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cliptune.errors import CliptuneError
from cliptune.grouping import grouped
from cliptune.report.finished import FinishedRun, readable_run, recipe_of
from cliptune.report.runs import RESULTS_FILE

from .columns import short_names
from .sheet import INDEX_FILE, Entry, ResultsTable, Row, protocol_sheet

logger = logging.getLogger(__name__)

BASELINE = "ZeroshotCLIP"
# These often change from one dataset to another, so they name a row only if one cell has several.
_BY_DATASET = ("OPTIM.MAX_EPOCH", "max_samples", "sources")


def collect_sheets(top: Path) -> list[ResultsTable]:
    """A sheet for each protocol under `top`, and one for the runs that belong to none."""
    if not top.is_dir():
        raise CliptuneError(f"{top} is not a folder. Give the folder that holds the runs.")
    sheets, run_folders, seen = [], [], set()
    # Links are followed, as runs are often gathered by linking; `seen` stops loops.
    for name, subfolders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(folder.resolve())
        subfolders.sort()
        if INDEX_FILE in files:
            try:
                sheets.append(protocol_sheet(folder))
            except CliptuneError as error:
                logger.warning("Left out of the report: %s", error)
        if RESULTS_FILE in files:
            run_folders.append(folder)

    listed = {entry.run.folder.resolve() for sheet in sheets for entry in sheet.entries}
    listed |= {folder.resolve() for sheet in sheets for folder in sheet.trials}
    unlisted = (readable_run(folder) for folder in run_folders if folder.resolve() not in listed)
    sheets.append(_sheet_of([run for run in unlisted if run], top))
    if not any(sheet.entries for sheet in sheets):
        raise CliptuneError(
            f"There is no finished run under {top}. A finished run's folder holds {RESULTS_FILE}."
        )
    return [sheet for sheet in sheets if sheet.entries]


@dataclass
class _Experiment:
    """Only seeds of one experiment share a cell."""

    run: FinishedRun
    method: str
    dataset: str
    settings: dict[str, Any]
    # The dataset it was trained on, where it is tested on others.
    source: str = ""
    shown: dict[str, Any] = field(default_factory=dict)

    @property
    def plugin(self) -> str:
        """The repository whose trainer ran, if it was written for Dassl."""
        file = Path(self.run.results.get("plugins", {}).get("trainer", ""))
        return next((folder.name for folder in file.parents if folder.name != "trainers"), "")

    def label(self, without: str = "") -> str:
        shown = {key: value for key, value in self.shown.items() if key != without}
        details = [f"{_short(key)} {str(value) or 'none'}" for key, value in shown.items()]
        if self.source:
            details.append(f"trained on {self.source}")
        return f"{self.method} ({', '.join(details)})" if details else self.method

    def family(self) -> tuple[str, str, bool]:
        """Its trainer and its table: base and new classes have a table of their own."""
        return self.run.results["trainer"], self.plugin, self.run.results["classes"] == "all"

    def cell(self) -> tuple[str, ...]:
        return self.label(), self.run.results["backbone"], self.dataset, self.run.results["classes"]

    def row(self, axis: str) -> Row:
        if axis in self.shown:
            return Row(self.label(), self.label(axis), _short(axis), self.shown[axis], self.source)
        series = replace(self, source="").label() if self.source else ""
        return Row(self.label(), series, source=self.source)


def _sheet_of(runs: list[FinishedRun], top: Path) -> ResultsTable:
    """Each row is named by its trainer and by the settings in which that trainer's runs differ."""
    experiments = [_experiment(run) for run in runs]
    _tell_folders_apart(experiments)
    for namesakes in grouped(experiments, lambda item: item.run.results["trainer"]).values():
        for item in namesakes if len({item.plugin for item in namesakes}) > 1 else ():
            item.method += f" [{item.plugin}]" if item.plugin else ""
    entries = []
    for family in map(_with_source_columns, grouped(experiments, _Experiment.family).values()):
        _show_differences(family)
        axis = _curve_axis(family)
        for cell in grouped(family, _Experiment.cell).values():
            # Two runs with one seed differ in something not seen here, or are copies.
            repeated = len({item.run.results["seed"] for item in cell}) < len(cell)
            for item in cell:
                by_folder = f"{item.label()} [{item.run.folder.relative_to(top)}]"
                row = Row(by_folder, source=item.source) if repeated else item.row(axis)
                entries.append(Entry(row, item.dataset, item.run))
    return ResultsTable(
        "runs", f"Runs in {top.resolve().name}", sorted(entries, key=_reading_order), BASELINE
    ).keep_apart()


def _experiment(run: FinishedRun) -> _Experiment:
    results, training = run.results, run.training
    settings = recipe_of(training.config, training.trains) or dict(results.get("options", {}))
    settings |= {"split": results.get("split"), "max_samples": results.get("max_samples")}
    item = _Experiment(run, results["trainer"], run.dataset, settings)
    if item.plugin:
        settings |= results["options"]
    if "domains" in results and training.trains:
        settings["sources"] = " + ".join(results["domains"]["source"])
    if "tasks" in results:
        settings |= {key: value for key, value in run.config.items() if key.startswith("TASKS.")}
    if training is not run and training.config["DATASET.NAME"] != results["dataset"]:
        item.source = training.config["DATASET.NAME"]
    elif training is not run and (learned := _other_folder(training, run)):
        item.source = learned
    if training is run and (starts := results.get("started_from")):
        trainers = dict.fromkeys(start.get("trainer") or "checkpoint" for start in starts)
        item.method = " + ".join([item.method, *trainers])
        paths = " ".join(start["path"] for start in starts)
        settings[f"{item.method}.from"] = re.sub(r"seed\d+", "seed*", paths)
    if settings.pop("approximate", False):
        item.method += ", approximate"
    if training.trains:
        settings["training classes"] = training.config.get("DATASET.SUBSAMPLE_CLASSES")
    return item


def _tell_folders_apart(experiments: list[_Experiment]) -> None:
    """A user's own datasets all have one name, so add the folder where there are several."""
    own = (item for item in experiments if not item.run.results.get("official_data"))
    for same_name in grouped(own, lambda item: item.dataset).values():
        if len(set(roots := [_root(item.run) for item in same_name])) > 1:
            for item, name in zip(same_name, short_names(roots), strict=True):
                item.dataset += f" ({name})"


def _root(run: FinishedRun) -> str:
    """As it was found, since one relative path may mean several folders, or a table in one."""
    typed = Path(run.config.get("DATASET.ROOT") or "")
    found = Path(run.results.get("root") or typed)
    return str(found / typed.name if typed.suffix and found.name != typed.name else found)


def _other_folder(training: FinishedRun, run: FinishedRun) -> str:
    """The folder that the model learned from, if it is not the one that it is tested on."""
    learned, tested = (Path(one.config.get("DATASET.ROOT") or "") for one in (training, run))
    is_other = run.results["dataset"] == "Folder" and learned.resolve() != tested.resolve()
    return short_names([str(learned), str(tested)])[0] if is_other else ""


def _with_source_columns(family: list[_Experiment]) -> list[_Experiment]:
    """Puts a model's result on its own dataset into the row of its results on others."""
    transfers = [item for item in family if item.source]
    at_home = [item for item in family if not item.source]
    models = {item.run.training.folder.resolve(): item.source for item in transfers}
    moved = [item for item in at_home if item.run.training.folder.resolve() in models]
    transfers += [
        replace(item, source=models[item.run.training.folder.resolve()]) for item in moved
    ]
    return transfers if len(moved) == len(at_home) else at_home + transfers


def _show_differences(family: list[_Experiment]) -> None:
    keys = [key for key in _differing(item.settings for item in family) if key not in _BY_DATASET]
    for item in family:
        item.shown = {key: item.settings[key] for key in keys if item.settings.get(key) is not None}
    for row in grouped(family, _Experiment.label).values():
        cells = grouped(row, _Experiment.cell).values()
        differing = {key for cell in cells for key in _differing(item.settings for item in cell)}
        for item in row:
            given = (key for key in _BY_DATASET if item.settings.get(key) is not None)
            item.shown |= {key: item.settings[key] for key in given if key in differing}


def _curve_axis(family: list[_Experiment]) -> str:
    """The numeric setting that takes the most values, if any takes two."""
    values = _differing(item.shown for item in family)
    # NUM_SHOTS -1 (all images) has no place on an axis, any more than a word has.
    numeric = [k for k in values if all(type(v) in (int, float) and v >= 0 for v in values[k])]
    return max(numeric, key=lambda key: len(values[key]), default="")


def _differing(settings: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    """The keys that take several values, each with those values."""
    values: dict[str, dict[str, Any]] = {}
    for key, value in (pair for one in settings for pair in one.items()):
        values.setdefault(key, {})[repr(value)] = value
    return {key: list(seen.values()) for key, seen in values.items() if len(seen) > 1}


def _reading_order(entry: Entry) -> tuple[object, ...]:
    row = entry.row
    return not row.label.startswith(BASELINE), row.series or row.label, row.x or 0, row.label


def _short(key: str) -> str:
    return key.rpartition(".")[2]
