"""A step as a job for the engine, and as the command that would do the same."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cliptune.engine import TRAINER_REGISTRY, Trainer
from cliptune.engine.config.settings import resolve_config
from cliptune.engine.run.job import Job, build_config

from .planning import Step


def as_job(
    step: Step,
    output: Path = Path(),
    root: str = "",
    overwrite: bool = False,
    extra: Mapping[str, Any] | None = None,
) -> Job:
    settings = {**step.settings, **(extra or {})}
    if step.members:
        folders = [str(output / member.folder) for member in step.members]
        settings[f"TRAINER.{step.trainer.upper()}.MODELS"] = folders
    return Job(
        trainer=step.trainer,
        dataset_config_file=step.dataset,
        root=root,
        output_dir=str(output / step.folder),
        seed=step.seed,
        backbone=step.backbone,
        eval_only=step.eval_only,
        model_dir=str(output / step.model.folder) if step.model else "",
        overwrite=overwrite,
        overrides=tuple(item for pair in settings.items() for item in pair),
    )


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
    words += ["--eval-only"] * job.eval_only + ["--overwrite"] * job.overwrite
    for item in job.overrides:
        words.append(json.dumps(item, ensure_ascii=False) if isinstance(item, list) else str(item))
    return shlex.join(["cliptune", "train", *words])
