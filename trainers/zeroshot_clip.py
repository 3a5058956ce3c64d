"""Zero-shot CLIP (Radford et al. 2021, https://arxiv.org/abs/2103.00020)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from cliptune.engine import TRAINER_REGISTRY, Options, Trainer
from cliptune.prompts import expand_templates, unit


@dataclass(frozen=True)
class ZeroshotOptions(Options):
    TEMPLATES: tuple[str, ...] = ()  # Templates with {}, files of them, openai7 or openai80.


@TRAINER_REGISTRY.register()
class ZeroshotCLIP(Trainer):
    """Hand-written prompts: the dataset's template, or the mean over TEMPLATES."""

    options: ZeroshotOptions
    revision = 1

    def default_templates(self) -> list[str]:
        return [self.dataset.template]

    def build_model(self) -> None:
        templates = expand_templates(self.options.TEMPLATES or self.default_templates())
        # The run records the templates themselves, since a file of them can change.
        self.options = replace(self.options, TEMPLATES=tuple(templates))

    @cached_property
    def class_features(self) -> Tensor:
        return super().encode_wordings(self.options.TEMPLATES, cached=True)

    def encode_wordings(self, templates: Sequence[str] = (), cached: bool = False) -> Tensor:
        return super().encode_wordings(templates, cached) if templates else self.class_features

    def classify_features(self, features: Tensor) -> Tensor:
        return self.clip.logits(unit(features), self.class_features)
