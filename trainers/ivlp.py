"""IVLP: Independent Vision-Language Prompting (https://arxiv.org/abs/2210.03117)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cliptune import CliptuneError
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

FIRST_KEYS = {"TEXT": "prompt_learner.ctx", "VISION": "image_encoder.VPT"}
DEEP_KEYS = {
    "TEXT": "text_encoder.transformer.resblocks.{}.VPT_shallow",
    "VISION": "image_encoder.transformer.resblocks.{}.VPT_shallow",
}


@dataclass(frozen=True)
class IVLPOptions(Options):
    N_CTX_TEXT: int = option(2, least=0)  # Vectors in each prompted text block.
    N_CTX_VISION: int = option(2, least=0)  # Vectors in each prompted image block.
    CTX_INIT: str = "a photo of a"  # Its first tokens are learned, and the others stay.
    PROMPT_DEPTH_TEXT: int = option(None, least=0)  # All blocks; for PromptSRC, 9 of 12.
    PROMPT_DEPTH_VISION: int = option(None, least=0)  # All blocks; for PromptSRC, 9 of 12.


class IndependentPrompts(ConfiguredModel, PromptModule):
    """A prompt for each of the first blocks of each tower. A tower with no vectors has none."""

    defaults = IVLPOptions(PROMPT_DEPTH_TEXT=0, PROMPT_DEPTH_VISION=0)
    decisive = ("CTX_INIT",)

    def __init__(self, clip: Clip, classnames: Sequence[str], options: Any) -> None:
        length = getattr(options, "N_CTX_TEXT", 0)
        tokens, words = partly_learned(clip, classnames, options.CTX_INIT, length)
        super().__init__(clip, classnames, tokens)
        self._keys: dict[str, list[str]] = {"TEXT": [], "VISION": []}
        if length:
            depth = min(max(options.PROMPT_DEPTH_TEXT, 1), len(clip.text_blocks))
            deeper = INITIAL_STD * torch.randn(depth - 1, *words.shape)
            self._add("TEXT", [words, *deeper])
        if options.N_CTX_VISION and options.PROMPT_DEPTH_VISION:
            depth = min(options.PROMPT_DEPTH_VISION, len(clip.image_blocks))
            shape = depth, options.N_CTX_VISION, clip.image_width
            self._add("VISION", INITIAL_STD * torch.randn(shape))
        if not any(self._keys.values()):
            raise CliptuneError(
                "Neither tower has a prompt, so there is nothing to learn. Raise N_CTX_TEXT or "
                "N_CTX_VISION, and its depth."
            )

    def _add(self, tower: str, by_depth: Any) -> None:
        for block, vectors in enumerate(by_depth):
            self._keys[tower].append(_key(tower, block))
            self.place(_key(tower, block), vectors)

    def prompts(self, image_features: Tensor | None = None) -> Prompts:
        text, image = (
            torch.stack([self.at(key) for key in keys])[None] if keys else None
            for keys in self._keys.values()
        )
        return Prompts(super().prompts().text if text is None else text, image)

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        is_maple = "prompt_learner.proj.weight" in weights
        return not is_maple and any(key in weights for key in FIRST_KEYS.values())

    @classmethod
    def options_in(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        weights, options = checkpoint.weights, {}
        for tower, first in FIRST_KEYS.items():
            options[f"N_CTX_{tower}"] = len(weights.get(first, ()))
            blocks = [at for at in range(len(weights)) if _key(tower, at) in weights]
            options[f"PROMPT_DEPTH_{tower}"] = len(blocks)
        return options


def _key(tower: str, block: int) -> str:
    return DEEP_KEYS[tower].format(block) if block else FIRST_KEYS[tower]


def deep_recipe(lr: float, epochs: int) -> dict[str, Any]:
    return {"OPTIM.LR": lr, "OPTIM.MAX_EPOCH": epochs, "DATALOADER.TRAIN_X.BATCH_SIZE": 4}


@TRAINER_REGISTRY.register()
class IVLP(ModelTrainer):
    """Unrelated deep prompts in both towers. With N_CTX_VISION 0 it is deep language prompting."""

    options: IVLPOptions
    revision = 1
    model_class, folder = IndependentPrompts, "VLPromptLearner"
    share_of_blocks = 1.0

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(settings) | deep_recipe(0.0035, 5)

    def automatic_options(self) -> dict[str, Any]:
        vision = len(self.clip.image_blocks) if self.options.N_CTX_VISION else 0
        return {
            "PROMPT_DEPTH_TEXT": round(self.share_of_blocks * len(self.clip.text_blocks)),
            "PROMPT_DEPTH_VISION": round(self.share_of_blocks * vision),
        }
