"""A finished run as reports see it, and what it was made from."""

import logging
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from cliptune.dotted import flatten
from cliptune.errors import CliptuneError
from cliptune.files import read_text, relative_path

from .runs import CONFIG_FILE, LATER_OPTIONS, RESULTS_FILE, read_results

logger = logging.getLogger(__name__)

# A table reads hundreds of configurations, and the compiled loader is ten times as fast.
_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CHECKPOINT = "*/model.pth.tar-"
_TRAINING_KEYS = (
    "DATALOADER.TRAIN_X.BATCH_SIZE",
    "DATASET.NUM_SHOTS",
    "INPUT.RRCROP_SCALE",
    "INPUT.TRANSFORMS",
    "OPTIM.",
    "TEST.FINAL_MODEL",
)
_REQUIRED_RESULTS = ("accuracy", "total", "trainer", "dataset", "backbone", "seed", "classes")


class FinishedRun:
    """A run folder. One that only trained has a configuration but no results."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def results(self) -> dict[str, Any]:
        results = read_results(self.folder)
        if missing := [key for key in _REQUIRED_RESULTS if key not in results]:
            raise CliptuneError(f"{self.folder / RESULTS_FILE} lacks {', '.join(missing)}.")
        return results

    @cached_property
    def config(self) -> dict[str, Any]:
        """config.yaml by dotted key; empty where only the results were kept."""
        path = self.folder / CONFIG_FILE
        try:
            return flatten(yaml.load(read_text(path), _SAFE_LOADER) or {}) if path.is_file() else {}
        except yaml.YAMLError as error:
            raise CliptuneError(f"{path} is damaged: {error}") from error

    @cached_property
    def sources(self) -> "list[FinishedRun | None]":
        """The runs whose checkpoints it loaded; None for one that is not a run folder here."""
        return [_run_holding(self._beside(path)) or _run_holding(path) for path in self._loaded]

    @property
    def checkpoints(self) -> list[Path]:
        """Where those checkpoints are now."""
        return [beside if (beside := self._beside(p)).exists() else p for p in self._loaded]

    @property
    def _loaded(self) -> list[Path]:
        return [Path(start["path"]) for start in self.results.get("started_from", ())]

    def _beside(self, checkpoint: Path) -> Path:
        """Relative to this run: the tree may have been moved, or be read from elsewhere."""
        made_in = self.config.get("OUTPUT_DIR") or self.folder
        return Path(os.path.normpath(self.folder.resolve() / relative_path(checkpoint, made_in)))

    @cached_property
    def training(self) -> "FinishedRun":
        """The run that trained the model, if this one only evaluated it. Otherwise this run."""
        if len(self.sources) != 1 or (source := self.sources[0]) is None:
            return self
        same_trainer = source.config.get("TRAINER.NAME") == self.results["trainer"]
        final = source.ends_at(self.results["started_from"][0].get("epoch"))
        trained_further = any(self.folder.glob(f"{_CHECKPOINT}*"))
        return source if same_trainer and final and not trained_further else self

    @property
    def trains(self) -> bool:
        return not (self.folder / RESULTS_FILE).exists() or self.results.get("shots") is not None

    @property
    def last_epoch(self) -> int | None:
        return self.config.get("OPTIM.MAX_EPOCH")

    def ends_at(self, epoch: int | None) -> bool:
        """Whether the checkpoint of this epoch can be the model that the training arrived at."""
        return epoch == self.last_epoch or self.config.get("TEST.FINAL_MODEL") == "best_val"

    @property
    def finished(self) -> bool:
        if self.config.get("TEST.NO_TEST"):
            return any(self.folder.glob(f"{_CHECKPOINT}{self.last_epoch}"))
        return (self.folder / RESULTS_FILE).is_file()

    @property
    def dataset(self) -> str:
        return self.results["dataset"] + self.shift

    @property
    def shift(self) -> str:
        """A target domain or a corruption is another test, with a column of its own in a table."""
        targets = " + ".join(self.results.get("domains", {}).get("target", ()))
        tasks = self.config.get("DATASET.BONGARD_TASKS")
        shifts = targets, self.config.get("DATASET.CORRUPTION"), tasks and f"{tasks} Bongard tasks"
        return "".join(f", {one}" for one in shifts if one)

    @property
    def saw_other_images(self) -> bool:
        return self.results.get("evaluation", "independent") != "independent"

    @property
    def official(self) -> bool:
        """Whether it tested on a whole official test set, having trained on official data."""
        results = self.results
        return (
            bool(results.get("official_data"))
            and results.get("split", "test") == "test"
            and not results.get("max_samples")
            and not results.get("skipped")
            and not any(s.get("official_data") is False for s in results.get("started_from", ()))
        )


def readable_run(folder: Path) -> FinishedRun | None:
    """The finished run in a folder. A damaged one is named and left out; it spoils no other."""
    if not (folder / RESULTS_FILE).is_file():
        return None
    run = FinishedRun(folder)
    try:
        _ = run.results
    except CliptuneError as error:
        logger.warning("Left out of the report: %s", error)
        return None
    return run


def recipe_of(config: Mapping[str, Any], trains: bool) -> dict[str, Any]:
    """What in a flat configuration makes its method this method and no other."""
    own = f"TRAINER.{config.get('TRAINER.NAME', '').upper()}."
    prefixes = (own, "DATASET.BONGARD_PROTOCOL", *(_TRAINING_KEYS if trains else ()))
    # An ensemble's MODELS are folders, which `FinishedRun.sources` follows.
    left_out = {f"{own}PREC", f"{own}MODELS"}
    recipe = {
        key: list(value) if isinstance(value, tuple) else value  # As it comes back from YAML.
        for key, value in config.items()
        if key.startswith(prefixes) and key not in left_out
    }
    if f"{own}RAW_META_INPUT" in recipe:
        recipe = {own + name: value for name, value in LATER_OPTIONS.items()} | recipe
    if config.get("APPROXIMATE.ENABLED"):
        recipe |= {"approximate": True, "APPROXIMATE.CAUTION": config["APPROXIMATE.CAUTION"]}
    if config.get("DATASET.CUE"):
        recipe["DATASET.CUE"] = True
    if names := config.get("DATASET.NAMES"):
        recipe["DATASET.NAMES"] = Path(names).name
    if words := recipe.get(f"{own}CTX_INIT"):
        # The words decide the length.
        recipe |= {f"{own}CTX_INIT": str(words).replace("_", " "), f"{own}N_CTX": None}
    return recipe


def _run_holding(path: Path) -> FinishedRun | None:
    # The path is a run folder, or RUN/prompt_learner/model.pth.tar-N.
    folders = [path] if path.is_dir() else path.parents[:2]
    return next(
        (FinishedRun(folder) for folder in folders if (folder / CONFIG_FILE).is_file()), None
    )
