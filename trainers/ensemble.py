"""The ensemble baselines of the TPT paper (https://arxiv.org/abs/2209.07511)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cliptune import CliptuneError
from cliptune.adaptation import log_mean_probability
from cliptune.engine import TRAINER_REGISTRY, Options, Trainer, option
from cliptune.prompts import (
    NAME_POSITIONS,
    WrittenPrompts,
    expand_templates,
    open_checkpoint,
    stored_model,
)


@dataclass(frozen=True)
class EnsembleOptions(Options):
    MODELS: tuple[str, ...] = ()  # The members' run folders.
    TEMPLATES: tuple[str, ...] = ()  # Together they are one more member.
    AVERAGE: str = option("logits", choices=("logits", "probabilities"))  # The default is ours.
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)  # For CoOp's own files.


@TRAINER_REGISTRY.register()
class Ensemble(Trainer):
    """The mean of finished runs, such as CoOp's. All TEMPLATES together are one more member."""

    options: EnsembleOptions
    revision = 1

    def build_model(self) -> None:
        if not self.options.MODELS:
            raise CliptuneError("Name the runs: TRAINER.ENSEMBLE.MODELS \"['run1', 'run2']\"")
        templates = tuple(expand_templates(self.options.TEMPLATES))
        self.options = replace(self.options, TEMPLATES=templates)
        self.started_from = [open_checkpoint(str(run)) for run in self.options.MODELS]
        names, position = self.dataset.classnames, self.options.CLASS_TOKEN_POSITION
        self.members = [
            stored_model(found, self.clip, names, position, self.dataset.template)
            for found in self.started_from
        ]
        if self.clip.has_updates or any(member.learned_encoder() for member in self.members):
            raise CliptuneError(
                "The members share one backbone, so none may prompt or change it. "
                "Leave such runs out of MODELS."
            )
        if templates:
            self.members.append(WrittenPrompts(self.clip, self.dataset.wordings, templates))

    def identity(self) -> dict[str, Any]:
        # The members count by their weights, wherever their folders have been moved.
        return {key: value for key, value in super().identity().items() if "MODELS" not in key}

    def classify_features(self, features: Tensor) -> Tensor:
        members = [member.classify(features[:, None])[:, 0] for member in self.members]
        logits = torch.stack(members, dim=1)
        return logits.mean(1) if self.options.AVERAGE == "logits" else log_mean_probability(logits)
