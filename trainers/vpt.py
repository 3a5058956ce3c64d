"""VPT: deep visual prompts on CLIP, as in MaPLe's paper (https://arxiv.org/abs/2210.03117)."""

from dataclasses import dataclass
from typing import Any

from cliptune.engine import TRAINER_REGISTRY, ModelTrainer, Options, option
from cliptune.prompts import Checkpoint

from .ivlp import IndependentPrompts, deep_recipe


@dataclass(frozen=True)
class VPTOptions(Options):
    N_CTX_VISION: int = option(8, least=1)  # Vectors in each prompted block.
    CTX_INIT: str = "a photo of a"  # The written prompt.
    PROMPT_DEPTH_VISION: int = option(None, least=1)  # All blocks.


@TRAINER_REGISTRY.register()
class VPT(ModelTrainer):
    """Deep prompts in the image tower alone, against the written prompts."""

    options: VPTOptions
    revision = 1
    model_class, folder = IndependentPrompts, "prompt_learner"

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(settings) | deep_recipe(0.0025, 5)

    def automatic_options(self) -> dict[str, Any]:
        return {"PROMPT_DEPTH_VISION": len(self.clip.image_blocks)}

    @classmethod
    def options_of(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        stored = super().options_of(checkpoint)
        if stored["N_CTX_TEXT"]:
            raise checkpoint.mismatch("it has text prompts too. Choose IVLP.")
        return {name: value for name, value in stored.items() if "TEXT" not in name}
