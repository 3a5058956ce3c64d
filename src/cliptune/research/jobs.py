"""What protocols and the study need to make ordinary runs: settings, folder names, commands."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from yacs.config import CfgNode

from cliptune.engine import TRAINER_REGISTRY, Trainer
from cliptune.engine.config.defaults import INCIDENTAL
from cliptune.engine.config.plugin_files import loaded_plugins
from cliptune.engine.config.settings import added_settings, resolve_config
from cliptune.engine.run.job import Job, build_config

Settings = Mapping[str, Any]


def section_of(trainer: str) -> str:
    """What the keys of a trainer's own options start with."""
    return f"TRAINER.{trainer.upper()}."


def in_full(key: str, trainer: str) -> str:
    """A key without a dot is one of the trainer's own options."""
    return key if "." in key else section_of(trainer) + key


def meant_for(trainer: str, settings: Settings, approximates: bool) -> dict[str, Any]:
    """Another trainer's options would change nothing but the folder, and so repeat the run."""
    others = ("TRAINER.",) if approximates else ("TRAINER.", "APPROXIMATE.")
    added = added_settings(TRAINER_REGISTRY.overrides.get(trainer)) or ()
    own = (section_of(trainer), *map(str.upper, added))
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(own) or not key.startswith(others)
    }


def decisive(settings: Settings) -> dict[str, Any]:
    """Those that bear on results. More workers, say, must not repeat any run."""
    return {key: value for key, value in settings.items() if not key.startswith(INCIDENTAL)}


def with_settings(job: Job, settings: Settings) -> Job:
    words = (word for pair in settings.items() for word in pair)
    return replace(job, overrides=(*job.overrides, *words))


def slug(text: str) -> str:
    return re.sub(r"[^\w@]+", "-", text[-48:], flags=re.ASCII).strip("-") or "unnamed"


def folder_name(subject: str, identity: object) -> str:
    """Finished runs are found again by this name, so its hash must never change."""
    return f"{slug(subject)}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:10]}"


def build(job: Job) -> Any:
    """The job's trainer, with no run folder."""
    cfg = build_config(job)
    trainer = TRAINER_REGISTRY.get(cfg.TRAINER.NAME)(cfg)
    trainer.load_model(job.model_dir)
    return trainer


def config_of(job: Job) -> CfgNode:
    """As its run will record it. A bad value is refused now, not hours later in its turn."""
    cfg, trainer = build_config(job), TRAINER_REGISTRY.get(job.trainer)
    return resolve_config(cfg, trainer, False) if issubclass(trainer, Trainer) else cfg


def as_command(job: Job) -> str:
    flags = {
        "--trainer": job.trainer,
        "--dataset-config-file": job.dataset_config_file,
        "--backbone": job.backbone,
        "--seed": str(job.seed),
        "--root": job.root,
        "--model-dir": job.model_dir,
        "--output-dir": job.output_dir,
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    words += [word for path in loaded_plugins for word in ("--plugin", str(path))]
    words += ["--eval-only"] * job.eval_only + ["--overwrite"] * job.overwrite
    for item in job.overrides:
        words.append(json.dumps(item, ensure_ascii=False) if isinstance(item, list) else str(item))
    return shlex.join(["cliptune", "train", *words])
