"""The ensemble baselines of the TPT paper (https://arxiv.org/abs/2209.07511)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cliptune.adaptation.objectives import log_mean_probability
from cliptune.engine import TRAINER_REGISTRY, Options, Trainer, option
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import open_checkpoint
from cliptune.prompts.layout import NAME_POSITIONS
from cliptune.prompts.stored import stored_prompt
from cliptune.prompts.templates import expand_templates, template_features


@dataclass(frozen=True)
class EnsembleOptions(Options):
    MODELS: tuple[str, ...] = ()
    TEMPLATES: tuple[str, ...] = ()
    AVERAGE: str = option("logits", choices=("logits", "probabilities"))
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)


@TRAINER_REGISTRY.register()
class Ensemble(Trainer):
    """The mean of finished CoOp and CoCoOp runs. All TEMPLATES together are one more member."""

    options: EnsembleOptions

    def build_model(self) -> None:
        if not self.options.MODELS:
            raise CliptuneError("Name the runs: TRAINER.ENSEMBLE.MODELS \"['run1', 'run2']\"")
        templates = tuple(expand_templates(self.options.TEMPLATES))
        self.options = replace(self.options, TEMPLATES=templates)
        self.started_from = [open_checkpoint(str(run)) for run in self.options.MODELS]
        names, position = self.dataset.classnames, self.options.CLASS_TOKEN_POSITION
        self.prompts = [
            stored_prompt(found, self.clip, names, position) for found in self.started_from
        ]

    def identity(self) -> dict[str, Any]:
        # The members count by their weights, wherever their folders have been moved.
        return {key: value for key, value in super().identity().items() if "MODELS" not in key}

    @cached_property
    def fixed_classifiers(self) -> list[Tensor]:
        """Unit features [C, D] of each member that does not depend on the image."""
        members = [prompt()[0].detach() for prompt in self.prompts if prompt.meta_net is None]
        if self.options.TEMPLATES:
            names = self.dataset.classnames
            members.append(template_features(self.clip, self.options.TEMPLATES, names))
        return members

    def model_inference(self, images: Tensor) -> Tensor:
        features = self.image_features(images)
        members = [self.clip.logits(features, classes) for classes in self.fixed_classifiers]
        members += [prompt.logits(features) for prompt in self.prompts if prompt.meta_net]
        logits = torch.stack(members, dim=1)
        return logits.mean(1) if self.options.AVERAGE == "logits" else log_mean_probability(logits)
