"""CoCoOp: Conditional Prompt Learning (https://arxiv.org/abs/2203.05557)."""

from typing import Any

from cliptune.engine import TRAINER_REGISTRY, PromptTrainer
from cliptune.prompts import PromptLearner


@TRAINER_REGISTRY.register()
class CoCoOp(PromptTrainer):
    """CoOp with a small network that shifts the context for each image."""

    revision = 1

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        own = {"OPTIM.MAX_EPOCH": 10, "DATALOADER.TRAIN_X.BATCH_SIZE": 1}
        return super().recipe(settings) | own

    def build_prompt(self) -> PromptLearner:
        context = self.options.initial_context(self.clip)
        return PromptLearner(self.clip, self.dataset.classnames, context, conditional=True)
