"""What a study is about, and the ordinary runs that it is made of."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.config.defaults import INCIDENTAL
from cliptune.engine.config.options import default_options, section_name
from cliptune.engine.run.job import Job, build_config, run_job
from cliptune.errors import CliptuneError
from cliptune.protocols.planning import digest, slug
from cliptune.report.finished import FinishedRun

from .answers import Answers

logger = logging.getLogger(__name__)

ZERO_SHOT = "Zero-shot"
_VIEW_OPTIONS = ("N_VIEWS", "AUGMIX", "SELECTION_P", "CTX_INIT", "CLASS_TOKEN_POSITION", "PREC")
COST_FILE = "cost.json"


@dataclass
class Study:
    dataset: str
    backbone: str
    method: str
    output: Path
    root: str = ""
    seed: int = 1
    settings: Mapping[str, Any] = field(default_factory=dict)  # For every run that has the key.
    model_dirs: Sequence[str] = ()
    members: int = 3
    ensemble: str = "openai7"
    shots: Sequence[int] = (1, 2, 4, 8, 16)
    views: Sequence[int] = (8, 16, 32)
    steps: Sequence[int] = (2,)
    overwrite: bool = False
    side_samples: int | None = None  # For the cue, and for the cost's other views and steps.

    def job(self, trainer: str, options: Mapping[str, Any] | None = None, start: str = "") -> Job:
        """`options` are the trainer's own, or whole keys. The folder follows from the settings."""
        kind = TRAINER_REGISTRY.get(trainer)
        section = f"TRAINER.{section_name(kind)}."
        others = ("TRAINER.",) if trainer == self.method else ("TRAINER.", "APPROXIMATE.")
        settings = {
            k: v
            for k, v in self.settings.items()
            if k.startswith(section) or not k.startswith(others)
        }
        settings |= {(k if "." in k else section + k): v for k, v in (options or {}).items()}
        decisive = {k: str(v) for k, v in settings.items() if not k.startswith(INCIDENTAL)}
        identity = self.dataset, self.backbone, self.seed, start, sorted(decisive.items())
        return Job(
            trainer,
            self.dataset,
            root=self.root,
            output_dir=str(self.output / "runs" / f"{slug(trainer)}-{digest(identity)}"),
            seed=self.seed,
            backbone=self.backbone,
            model_dir=start,
            overrides=[part for pair in {**settings, "VERBOSE": False}.items() for part in pair],
        )

    def answers(self, job: Job) -> Answers:
        """Makes the run, or goes on with it, or finds it finished."""
        if job.output_dir not in self._answers:
            run_job(replace(job, overwrite=self.overwrite))
            if self.overwrite:
                Path(job.output_dir, COST_FILE).unlink(missing_ok=True)
            self._answers[job.output_dir] = Answers.of_run(Path(job.output_dir))
        return self._answers[job.output_dir]

    @cached_property
    def _answers(self) -> dict[str, Answers]:
        return {}

    @cached_property
    def results(self) -> dict[str, Any]:
        """Those of the method's own run."""
        job = self.job(self.method)
        self.answers(job)
        return FinishedRun(Path(job.output_dir)).results

    @property
    def options(self) -> dict[str, Any]:
        """The method's, as they turned out."""
        return self.results["options"]

    @property
    def template(self) -> str:
        """The words that the method starts from, so that zero-shot differs in nothing else."""
        if templates := self.options.get("TEMPLATES"):
            return templates[0]
        return f"{self.options.get('CTX_INIT') or 'a photo of a'} {{}}.".replace("_", " ")

    def zero_shot(self, **more: Any) -> Job:
        templates = self.options.get("TEMPLATES") or [self.template]
        return self.job("ZeroshotCLIP", {"TEMPLATES": list(templates), **more})

    def control(self, trainer: str, start: str = "", **more: Any) -> Job:
        """On the method's own views, with its own share kept."""
        shared = {k: v for k, v in self.options.items() if k in _VIEW_OPTIONS}
        return self.job(trainer, shared | more, start)

    @property
    def side_settings(self) -> dict[str, Any]:
        return {"TEST.MAX_SAMPLES": self.side_samples} if self.side_samples else {}

    def has_option(self, name: str) -> bool:
        return name in default_options(TRAINER_REGISTRY.get(self.method))

    def learned_prompts(self) -> list[str]:
        """The given runs. One alone is trained again at other seeds, to make an ensemble."""
        if len(self.model_dirs) != 1:
            return list(self.model_dirs)
        folders, config = list(self.model_dirs), Path(self.model_dirs[0], "config.yaml")
        for step in range(1, self.members if config.is_file() else 1):
            seed = FinishedRun(config.parent).config["SEED"] + step
            folder = self.output / "runs" / f"member-{digest((config.read_text(), seed))}"
            overrides = ("TEST.NO_TEST", True, "VERBOSE", False, "RESUME", "")
            run_job(
                Job(config_file=str(config), seed=seed, output_dir=str(folder), overrides=overrides)
            )
            folders.append(str(folder))
        return folders


def build(job: Job, *overrides: Any) -> Any:
    """The job's trainer, with no run folder."""
    job = replace(job, overrides=(*job.overrides, *overrides))
    trainer = TRAINER_REGISTRY.get(job.trainer)(build_config(job))
    trainer.load_model(job.model_dir)
    return trainer


def check_method(study: Study) -> None:
    kind = TRAINER_REGISTRY.get(study.method)
    if getattr(kind, "trains", True) or kind.solves_tasks:
        raise CliptuneError(
            f"A study is of a method that classifies pictures without labels, which {study.method} "
            "is not. Give a trained one's run as --model-dir."
        )
    own = f"TRAINER.{section_name(kind)}."
    if stray := [
        key for key in study.settings if key.startswith("TRAINER.") and not key.startswith(own)
    ]:
        raise CliptuneError(
            f"{stray[0]} is not an option of {study.method}'s, which are under {own}"
        )
    for folder in study.model_dirs:  # Before any work.
        build(study.job(study.method, start=folder))
    if study.settings.get("TEST.SPLIT", "test") != "test":
        raise CliptuneError("A study is of the test split. Leave TEST.SPLIT out.")
