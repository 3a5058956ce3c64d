"""One run, as the command line describes it."""

import logging
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cliptune.config_files import find_config, read_config
from cliptune.data.base import LABELS_AS_NAMES
from cliptune.data.folders.layouts import layout_for
from cliptune.engine.config.defaults import DASSL_ONLY
from cliptune.engine.config.options import section_name
from cliptune.engine.config.registry import TRAINER_REGISTRY
from cliptune.engine.config.repository import config_in_repositories
from cliptune.engine.config.settings import (
    Settings,
    default_settings,
    frozen_config,
    merge_settings,
)
from cliptune.errors import CliptuneError
from cliptune.files import data_root
from cliptune.report.runs import CONFIG_FILE

from .dassl_bridge import build_dassl_trainer, dassl_settings
from .folder import is_of_first_release
from .setup import Setup

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """CoOp's flags. `overrides` is KEY, VALUE, KEY, VALUE..."""

    trainer: str = ""
    dataset_config_file: str = ""
    config_file: str = ""
    root: str = ""
    output_dir: str = ""
    resume: str = ""
    seed: int | None = None
    backbone: str = ""
    eval_only: bool = False
    no_train: bool = False
    model_dir: str = ""
    load_epoch: int | None = None
    overwrite: bool = False
    overrides: Sequence[Any] = ()


def run_job(job: Job) -> dict[str, Any] | None:
    """Train or evaluate. Returns the results, if the run has any."""
    if job.load_epoch is not None and not job.model_dir:
        raise CliptuneError("--load-epoch needs --model-dir.")
    cfg = build_config(job)
    kind = TRAINER_REGISTRY.get(cfg.TRAINER.NAME)
    if _is_ours(kind):
        trainer = kind(cfg)
        trainer.overwrite, logged = job.overwrite, trainer.log.recording()
    else:
        trainer, logged = build_dassl_trainer(kind, cfg, job.overwrite), nullcontext()
    if job.model_dir:
        with logged:
            trainer.load_model(job.model_dir, epoch=job.load_epoch)
    if job.eval_only:
        trainer.test()
    elif not job.no_train:
        trainer.train()
    return getattr(trainer, "results", None)


def build_config(job: Job) -> CfgNode:
    """Layered as in CoOp: defaults, dataset file, method file or recipe, flags, overrides.

    A trainer's `authors_table` comes between the files and the flags.
    """
    from_dataset = settings_in_file(job.dataset_config_file, "datasets")
    from_method = settings_in_file(job.config_file, f"trainers/{job.trainer}")
    typed = [*_from_flags(job).items(), *_pairs(job.overrides)]
    from_files = [*from_dataset.items(), *from_method.items()]
    changes = [*from_files, *typed]
    given = {key.upper(): value for key, value in changes}
    if not given.get("TRAINER.NAME"):
        raise CliptuneError("No trainer was named. Give --trainer; `cliptune list` shows them.")

    trainer = TRAINER_REGISTRY.get(given["TRAINER.NAME"])
    recipe: Settings = {}
    if _is_ours(trainer):
        changes = [(_own_key(trainer, key), value) for key, value in changes]
        at = len(from_files)
        changes[at:at] = _from_table(trainer, from_method, str(given.get("DATASET.NAME")))
        defaults = default_settings(trainer) | DASSL_ONLY
        defaults["MODEL.BACKBONE.NAME"] = trainer.default_backbone
        if not job.config_file:
            recipe = trainer.recipe(merge_settings(defaults, changes, trainer))
        defaults |= recipe
    else:
        defaults = dassl_settings(trainer)
    settings = merge_settings(defaults, changes, trainer)
    if hasattr(trainer, "written_as"):
        filed = _only(merge_settings(defaults, from_files, trainer), [*recipe.items(), *from_files])
        settings = trainer.as_its_script_has(settings, filed, _only(settings, typed))
    elif _is_ours(trainer):
        _warn_of_other_trainers_options(trainer, [key for key, _ in typed])
    if "OUTPUT_DIR" not in given:
        settings["OUTPUT_DIR"] = _default_folder(job, settings)
    may_choose_names = _is_ours(trainer) and "DATASET.NAMES" not in given
    if may_choose_names and _continues_first_release(job, settings):
        settings["DATASET.NAMES"] = LABELS_AS_NAMES  # It read a WordNet id as it is.
    if _is_ours(trainer) and "DATASET.LAYOUT" not in given:
        resumed = settings["RESUME"], "" if job.overwrite else settings["OUTPUT_DIR"]
        settings["DATASET.LAYOUT"] = layout_for(settings["DATASET.ROOT"], resumed, job.model_dir)
    if job.eval_only and "DATASET.HELD_OUT" not in given and _is_new_folder(job, settings):
        settings["DATASET.HELD_OUT"] = "none"
    return frozen_config(settings)


def _is_new_folder(job: Job, settings: Settings) -> bool:
    """Whether a model is evaluated on a folder that it has not learned from.

    A run that has begun keeps its pictures: earlier releases held out a fifth here too.
    """
    if settings["DATASET.NAME"] != "Folder" or not job.model_dir:
        return False
    own = Path(settings["OUTPUT_DIR"], CONFIG_FILE).expanduser()
    if own.is_file() and not job.overwrite:
        return read_config(own).get("DATASET.HELD_OUT") == "none"
    place = Path(job.model_dir).expanduser()
    for file in (folder / CONFIG_FILE for folder in (place, *place.parents[:2])):
        if file.is_file():
            then, now = read_config(file).get("DATASET.ROOT") or "", settings["DATASET.ROOT"]
            return data_root(then).resolve() != data_root(now).resolve()
    return True


def _is_ours(trainer: type) -> bool:
    """The others are written on Dassl's engine."""
    return issubclass(trainer, Setup)


def _continues_first_release(job: Job, settings: Settings) -> bool:
    folders = job.model_dir, settings["RESUME"], "" if job.overwrite else settings["OUTPUT_DIR"]
    return any(map(is_of_first_release, filter(None, folders)))


def _own_key(trainer: Any, key: str) -> str:
    for theirs, ours in trainer.authors_keys.items():
        if key.upper().startswith(theirs):
            return f"TRAINER.{section_name(trainer)}.{ours}{key[len(theirs) :]}"
    return key


def settings_in_file(name: str, folder: str) -> Settings:
    if not name:
        return {}
    theirs = None if Path(name).is_file() else config_in_repositories(str(name), folder)
    return read_config(theirs or find_config(str(name), folder))


def _only(settings: Settings, changes: list[tuple[str, Any]]) -> Settings:
    changed = {key.upper() for key, _ in changes}
    return {key: value for key, value in settings.items() if key.upper() in changed}


def _from_table(trainer: Any, from_method: Settings, dataset: str) -> list[tuple[str, Any]]:
    """What overrules a file for all datasets. One that names its own, as a run's does, stands."""
    in_file = {_own_key(trainer, key).upper() for key in from_method}
    table = {} if "DATASET.NAME" in in_file else trainer.authors_table.get(dataset, {})
    by_key = {f"TRAINER.{section_name(trainer)}.{name}": value for name, value in table.items()}
    return [(key, value) for key, value in by_key.items() if key in in_file]


def _from_flags(job: Job) -> Settings:
    flags = {
        "TRAINER.NAME": job.trainer,
        "DATASET.ROOT": job.root,
        "OUTPUT_DIR": job.output_dir,
        "RESUME": job.resume,
        "SEED": job.seed,
        "MODEL.BACKBONE.NAME": job.backbone,
    }
    return {key: value for key, value in flags.items() if value not in ("", None)}


def _pairs(overrides: Sequence[Any]) -> list[tuple[str, Any]]:
    if len(overrides) % 2:
        raise CliptuneError(
            f"Overrides come as KEY VALUE pairs, and {list(overrides)} has a word left over. "
            "Put quotes around a value with spaces."
        )
    return list(zip(overrides[::2], overrides[1::2], strict=True))


def _warn_of_other_trainers_options(trainer: type, keys: list[str]) -> None:
    own = f"TRAINER.{section_name(trainer)}."
    for key in (_own_key(trainer, typed).upper() for typed in keys):
        if re.match(r"TRAINER\.\w+\.", key) and own not in key:
            logger.warning("%s has no effect: %s's options are %s*.", key, trainer.__name__, own)


def _default_folder(job: Job, settings: Settings) -> str:
    dataset = Path(job.dataset_config_file).stem or settings["DATASET.NAME"].lower()
    sources, targets = settings["DATASET.SOURCE_DOMAINS"], settings["DATASET.TARGET_DOMAINS"]
    for word, domains in (("from", sources), ("to", targets)):
        dataset = "-".join([dataset, word, *map(str, domains)]) if domains else dataset
    backbone = settings["MODEL.BACKBONE.NAME"]
    if backbone and (path := Path(backbone).expanduser()).exists():
        backbone = path.resolve().name
    backbone = re.sub(r"[^\w.@-]+", "-", backbone)
    seed = f"seed{settings['SEED']}"
    return str(Path("output", dataset, settings["TRAINER.NAME"], backbone, seed))
