"""Sets the papers' figures beside the runs that are a paper's experiment, however they were made.

A run is that experiment if it used the whole official data and a paper's backbone, and if it and
every run it started from are configured as the bundled protocol would configure them.
"""

import csv
import io
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cliptune.config_files import read_config
from cliptune.engine.config.settings import own_settings
from cliptune.files import configs_dir, read_text
from cliptune.grouping import grouped
from cliptune.report.finished import FinishedRun, recipe_of
from cliptune.research.jobs import config_of
from cliptune.research.sheet import Published, ResultsTable

from .planning import CLASSES, Step, plan_cells
from .reading import read_protocol

_FIGURES = Path(__file__).with_suffix(".csv")


class Experiment(NamedTuple):
    protocol: str
    step: Step
    published: Published


def add_published(sheets: Iterable[ResultsTable]) -> None:
    for sheet in sheets:
        for entry in sheet.entries:
            entry.published = _figures_for(entry.run, sheet.name)


@cache
def experiments() -> dict[tuple[str, str, str, str], list[Experiment]]:
    """Every run with a published figure, by trainer, backbone, dataset class and class set."""
    records = csv.DictReader(io.StringIO(read_text(_FIGURES)))
    found = []
    for name, figures in grouped(records, lambda record: record["protocol"]).items():
        protocol = read_protocol(name)
        steps = {
            (step.backbone, row.label, step.dataset, step.settings.get(CLASSES, "all")): step
            for row, _, step, *_ in plan_cells(protocol, {})
        }
        cells = grouped(figures, lambda r: (r["backbone"], r["row"], r["dataset"], r["classes"]))
        for (backbone, label, dataset, classes), groups in cells.items():
            accuracies = {record["group"]: float(record["accuracy"]) for record in groups}
            datasets, paper = [dataset], Published(groups[0]["source"], accuracies)
            if dataset == "average":
                datasets = protocol.datasets
                paper = Published(paper.source, {}, (len(datasets), accuracies[""]))
            found += [Experiment(name, steps[backbone, label, d, classes], paper) for d in datasets]
    return grouped(found, lambda experiment: _subject(experiment.step))


def _figures_for(run: FinishedRun, protocol: str) -> Published | None:
    if not run.official:
        return None
    results = run.results
    subject = results["trainer"], results["backbone"], results["dataset"], results["classes"]
    # Two papers may give the same experiment different figures: the protocol's own comes first.
    candidates = sorted(experiments().get(subject, []), key=lambda e: e.protocol != protocol)
    return next((e.published for e in candidates if _is_run_of(run, e.step)), None)


def _is_run_of(run: FinishedRun, step: Step) -> bool:
    if step.eval_only and step.model:
        step = step.model
    if run.training is not run:
        return not step.needs and _configured_as(run.training, step)
    starts = run.results.get("started_from", ())
    return (
        len(starts) == len(step.needs)
        and all(
            source is not None
            and source.ends_at(start.get("epoch"))
            and _configured_as(source, need)
            for start, source, need in zip(starts, run.sources, step.needs, strict=True)
        )
        and len({source.folder for source in run.sources if source}) == len(starts)
        and _configured_as(run, step)
    )


def _configured_as(run: FinishedRun, step: Step) -> bool:
    intended = own_settings(config_of(step.job()))
    return _identity(run.config, run.trains) == _identity(intended, run.trains)


def _identity(config: Mapping[str, Any], trains: bool) -> dict[str, Any]:
    keys = ("TRAINER.NAME", "MODEL.BACKBONE.NAME", "DATASET.NAME", CLASSES)
    return recipe_of(config, trains) | {key: config.get(key) for key in keys}


def _subject(step: Step) -> tuple[str, str, str, str]:
    return step.trainer, step.backbone, _class_of(step.dataset), step.settings.get(CLASSES, "all")


@cache
def _class_of(dataset: str) -> str:
    return read_config(configs_dir() / "datasets" / f"{dataset}.yaml")["DATASET.NAME"]
