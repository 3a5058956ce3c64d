"""The classifier that a finished run measured."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from cliptune.data import DatasetBase
from cliptune.data.base import LABELS_AS_NAMES
from cliptune.data.classes import Classes
from cliptune.engine import DATASET_REGISTRY, FewShotTrainer
from cliptune.engine.config.options import default_options, section_name
from cliptune.engine.run.dataset_source import build_dataset
from cliptune.engine.run.job import Job, build_config
from cliptune.errors import CliptuneError
from cliptune.files import read_text
from cliptune.prompts.checkpoints import Checkpoint, open_checkpoint
from cliptune.report.finished import FinishedRun
from cliptune.report.runs import CONFIG_FILE, RESULTS_FILE, RUN_FILE

from .config import ModelConfig
from .method import trainer_class

# Beside the trainer's own options, these bear on its answers.
_DECISIVE_KEYS = ("MODEL.FAST_PATH", "APPROXIMATE.")


def config_of_run(folder: Path, epoch: int | None) -> ModelConfig:
    run = FinishedRun(folder)
    config, has_trained = run.config, any(folder.glob("*/model*.pth.tar*"))
    if not (run.finished or has_trained):  # Opening a checkpoint tells whether training is over.
        raise CliptuneError(f"The run in {run.folder} has not finished. Give its command again.")
    results = run.results if (run.folder / RESULTS_FILE).exists() else {}
    method = config["TRAINER.NAME"]
    kind = trainer_class(method)
    if (file := results.get("plugins", {}).get("trainer")) and not hasattr(kind, "written_as"):
        raise CliptuneError(f"{run.folder} ran the {method} of {file}. Give that with --plugin.")
    section, as_measured = f"TRAINER.{section_name(kind)}", results.get("options", {})
    options = {key: value for key, value in config.items() if key.startswith(_DECISIVE_KEYS)}
    for name in default_options(kind):
        value = config.get(f"{section}.{name}")
        # What was left to the dataset, or read from a file, is as the results have it.
        value = as_measured.get(name, value) if value is None or name == "TEMPLATES" else value
        options |= {} if value is None else {name: value}

    learned = None
    if issubclass(kind, FewShotTrainer) and has_trained:
        learned = open_checkpoint(run.folder, epoch)
    elif "MODELS" in options:
        options["MODELS"] = [str(checkpoint.path) for checkpoint in _started_from(run)]
    elif results.get("started_from"):
        (learned,) = _started_from(run)

    source = None
    if results.get("shots") and not kind.trains:
        source, options["DATASET.NUM_SHOTS"] = _dataset_of(run), results["shots"]
    dataset: Any = DatasetBase
    with suppress(CliptuneError):  # A plugin's, which need not be installed to predict.
        dataset = DATASET_REGISTRY.get(config["DATASET.NAME"])
    traits = {key: getattr(dataset, key, vars(DatasetBase)[key]) for key in ("template", "family")}
    classes = Classes.recorded(_classes_of(run, results, learned), source=source, **traits)
    seed = config["SEED"]
    return ModelConfig(classes, config["MODEL.BACKBONE.NAME"], method, options, seed, learned)


def _started_from(run: FinishedRun) -> list[Checkpoint]:
    checkpoints = [open_checkpoint(path) for path in run.checkpoints]
    identity = json.loads(read_text(run.folder / RUN_FILE))["identity"]
    if identity["the checkpoint's digest"] != [checkpoint.digest for checkpoint in checkpoints]:
        raise CliptuneError(
            f"{run.folder} was measured with other weights than {checkpoints[0].path} has now. "
            "Put those back, or make the run again."
        )
    return checkpoints


def _classes_of(run: FinishedRun, results: dict[str, Any], learned: Checkpoint | None) -> Any:
    """The first release's results name only the classes that had a test image."""
    if "labels" in results:
        return results
    if not results and learned:
        return learned.metadata
    if len(results["per_class"]) == results["num_classes"]:
        return {"labels": [score["name"] for score in results["per_class"]]}
    if learned and learned.path.is_relative_to(run.folder):
        return learned.metadata
    return {"labels": _dataset_of(run).shown_labels}


def _dataset_of(run: FinishedRun) -> DatasetBase:
    """Where it was then, if the config leaves that to $DATA."""
    root = "" if Path(run.config["DATASET.ROOT"]).is_file() else run.results.get("root", "")
    without_names = ("DATASET.NAMES", LABELS_AS_NAMES)
    job = Job(config_file=str(run.folder / CONFIG_FILE), root=root, overrides=without_names)
    return build_dataset(build_config(job), training=bool(run.results.get("shots")))
