"""MaPLe: Multi-modal Prompt Learning (https://arxiv.org/abs/2210.03117)."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.engine import TRAINER_REGISTRY, ModelTrainer, Options, option
from cliptune.prompts import (
    INITIAL_STD,
    Checkpoint,
    ConfiguredModel,
    PromptModule,
    Prompts,
    partly_learned,
)

from .ivlp import deep_recipe


@dataclass(frozen=True)
class MaPLeOptions(Options):
    N_CTX: int = option(2, least=1)  # Vectors in each prompted block.
    CTX_INIT: str = "a photo of a"  # Its first tokens are learned, and the others stay.
    PROMPT_DEPTH: int = option(None, least=1)  # 9 of 12 blocks.


class CoupledPrompts(ConfiguredModel, PromptModule):
    """Each block's image prompt is an affine map of its text prompt."""

    defaults = MaPLeOptions()
    decisive = ("CTX_INIT",)

    def __init__(self, clip: Clip, classnames: Sequence[str], options: MaPLeOptions) -> None:
        tokens, words = partly_learned(clip, classnames, options.CTX_INIT, options.N_CTX)
        super().__init__(clip, classnames, tokens)
        deeper = min(options.PROMPT_DEPTH, len(clip.text_blocks), len(clip.image_blocks)) - 1
        first, later = (nn.Linear(clip.text.width, clip.image_width) for _ in range(2))
        vectors = INITIAL_STD * torch.randn(deeper, *words.shape)
        self.place("prompt_learner.ctx", words)
        self.place("prompt_learner.proj", first)
        self.place(
            "prompt_learner.compound_prompts_text", nn.ParameterList(one.clone() for one in vectors)
        )
        maps = nn.ModuleList(copy.deepcopy(later) for _ in range(deeper))
        self.place("prompt_learner.compound_prompt_projections", maps)

    def prompts(self, image_features: Tensor | None = None) -> Prompts:
        learned = self.at("prompt_learner")
        text = [learned.ctx, *learned.compound_prompts_text]
        maps = [learned.proj, *learned.compound_prompt_projections]
        image = [project(vectors) for project, vectors in zip(maps, text, strict=True)]
        return Prompts(torch.stack(text)[None], torch.stack(image)[None])

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        return {"prompt_learner.ctx", "prompt_learner.proj.weight"} <= weights.keys()

    @classmethod
    def options_in(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        deeper = sum(".compound_prompts_text." in key for key in checkpoint.weights)
        return {"N_CTX": len(checkpoint.weights["prompt_learner.ctx"]), "PROMPT_DEPTH": 1 + deeper}


@TRAINER_REGISTRY.register()
class MaPLe(ModelTrainer):
    """Deep text prompts, from which the image tower's are made."""

    options: MaPLeOptions
    revision = 1
    model_class, folder = CoupledPrompts, "MultiModalPromptLearner"

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(settings) | deep_recipe(0.0035, 5)

    def automatic_options(self) -> dict[str, Any]:
        return {"PROMPT_DEPTH": round(9 / 12 * len(self.clip.text_blocks))}
