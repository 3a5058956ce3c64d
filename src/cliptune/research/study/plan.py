"""What a study is about, and the ordinary runs that it is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.config.options import default_options
from cliptune.engine.run.job import Job, run_job
from cliptune.errors import CliptuneError
from cliptune.report.finished import FinishedRun
from cliptune.report.runs import read_predictions
from cliptune.research.jobs import (
    build,
    decisive,
    folder_name,
    in_full,
    meant_for,
    section_of,
    with_settings,
)
from cliptune.research.paired import Answers, Comparison, on_shared_images

ZERO_SHOT = "Zero-shot"
_VIEW_OPTIONS = ("N_VIEWS", "AUGMIX", "SELECTION_P", "CTX_INIT", "CLASS_TOKEN_POSITION", "PREC")
COST_FILE = "cost.json"


@dataclass
class Study:
    """The fields are the flags of `cliptune study`."""

    dataset_config_file: str
    backbone: str
    method: str
    output_dir: Path
    root: str
    seed: int
    settings: Mapping[str, Any]  # For every run that has the key.
    model_dirs: Sequence[str]
    members: int
    ensemble: str
    shots: Sequence[int]
    views: Sequence[int]
    steps: Sequence[int]
    overwrite: bool
    side_samples: int | None  # For the cue, and for the cost's other views and steps.
    _answers: dict[str, Answers] = field(default_factory=dict, init=False)  # By run folder.

    def job(self, trainer: str, options: Mapping[str, Any] | None = None, start: str = "") -> Job:
        """`options` are the trainer's own, or whole keys. The folder follows from the settings."""
        settings = meant_for(trainer, self.settings, approximates=trainer == self.method)
        settings |= {in_full(key, trainer): value for key, value in (options or {}).items()}
        changes = sorted((key, str(value)) for key, value in decisive(settings).items())
        identity = self.dataset_config_file, self.backbone, self.seed, start, changes
        job = Job(
            trainer,
            self.dataset_config_file,
            root=self.root,
            output_dir=str(self.output_dir / "runs" / folder_name(trainer, identity)),
            seed=self.seed,
            backbone=self.backbone,
            model_dir=start,
        )
        return with_settings(job, settings | {"VERBOSE": False})

    def answers(self, job: Job) -> Answers:
        """Makes the run, or goes on with it, or finds it finished."""
        if job.output_dir not in self._answers:
            run_job(replace(job, overwrite=self.overwrite))
            if self.overwrite:
                Path(job.output_dir, COST_FILE).unlink(missing_ok=True)
            self._answers[job.output_dir] = Answers(read_predictions(Path(job.output_dir)))
        return self._answers[job.output_dir]

    def shared_answers(self, jobs: Mapping[str, Job]) -> dict[str, Answers]:
        return on_shared_images({name: self.answers(job) for name, job in jobs.items()})

    def against_zero_shot(self, **settings: Any) -> Comparison:
        jobs = {ZERO_SHOT: self.zero_shot(**settings), self.method: self.job(self.method, settings)}
        runs = self.shared_answers(jobs)
        return Comparison(runs[ZERO_SHOT], runs[self.method])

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
            folder = self.output_dir / "runs" / folder_name("member", (config.read_text(), seed))
            overrides = ("TEST.NO_TEST", True, "VERBOSE", False, "RESUME", "")
            run_job(
                Job(config_file=str(config), seed=seed, output_dir=str(folder), overrides=overrides)
            )
            folders.append(str(folder))
        return folders


def check_method(study: Study) -> None:
    kind = TRAINER_REGISTRY.get(study.method)
    if getattr(kind, "trains", True) or kind.solves_tasks:
        raise CliptuneError(
            f"A study is of a method that classifies pictures without labels, which {study.method} "
            "is not. Give a trained one's run as --model-dir."
        )
    own = section_of(study.method)
    for key in study.settings:
        if key.startswith("TRAINER.") and not key.startswith(own):
            raise CliptuneError(
                f"{key} is not an option of {study.method}'s, which are under {own}"
            )
    for folder in study.model_dirs:  # Before any work.
        build(study.job(study.method, start=folder))
    if study.settings.get("TEST.SPLIT", "test") != "test":
        raise CliptuneError("A study is of the test split. Leave TEST.SPLIT out.")
