"""CoOp: Learning to Prompt for Vision-Language Models (https://arxiv.org/abs/2109.01134)."""

from dataclasses import dataclass
from typing import Any

from cliptune.engine import TRAINER_REGISTRY, ContextOptions, PromptTrainer, option
from cliptune.prompts import NAME_POSITIONS, PromptLearner

EPOCHS_BY_SHOTS = {1: 50, 2: 100, 3: 100, 4: 100}
EPOCHS, IMAGENET_EPOCHS = 200, 50


@dataclass(frozen=True)
class CoOpOptions(ContextOptions):
    """Extend it as a frozen dataclass to give a variant of CoOp options of its own."""

    N_CTX: int = option(16, least=1)
    CTX_INIT: str = ""
    CSC: bool = False  # A context for each class.
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)  # Where the name stands.


@TRAINER_REGISTRY.register()
class CoOp(PromptTrainer):
    """Learns the context words of the prompt from a few labelled images."""

    options: CoOpOptions
    revision = 1

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        epochs = EPOCHS_BY_SHOTS.get(settings["DATASET.NUM_SHOTS"], EPOCHS)
        if settings["DATASET.NAME"] == "ImageNet":
            epochs = IMAGENET_EPOCHS
        return super().recipe(settings) | {"OPTIM.MAX_EPOCH": epochs}

    def build_prompt(self) -> PromptLearner:
        classnames = self.dataset.classnames
        sets = len(classnames) if self.options.CSC else None
        context = self.options.initial_context(self.clip, sets)
        return PromptLearner(self.clip, classnames, context, self.options.CLASS_TOKEN_POSITION)
