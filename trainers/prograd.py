"""ProGrad: Prompt-aligned Gradient for Prompt Tuning (https://arxiv.org/abs/2205.14865)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune import CliptuneError
from cliptune.engine import TRAINER_REGISTRY, option
from cliptune.prompts import INITIAL_STD, Checkpoint, PromptLearner, template_features

from .coop import CoOp, CoOpOptions

# The dataset's template, with the name moved last.
TEMPLATES = {
    "OxfordPets": "a type of pet, a photo of a {}.",
    "OxfordFlowers": "a type of flower, a photo of a {}.",
    "FGVCAircraft": "a type of aircraft, a photo of a {}.",
    "Food101": "a type of food, a photo of {}.",
    "DescribableTextures": "a texture of {}.",
}
GENTLER_AT_MANY_SHOTS = ("OxfordFlowers", "DescribableTextures", "EuroSAT")


@dataclass(frozen=True)
class ProGradOptions(CoOpOptions):
    # Whether the context starts as zeros and the template's words.
    CTX_INIT: bool = True  # type: ignore[assignment]
    TEMPLATE: str = option(None)  # The dataset's, with the name last.
    # How much of the conflict is removed: the authors' for a benchmark, else 1.
    LAMBDA: float = option(None, least=0)
    T: float = option(1.0, above=0)  # The temperature.
    LOSS: str = option("prograd", choices=("prograd",))  # For the authors' config files.


@TRAINER_REGISTRY.register()
class ProGrad(CoOp):
    """CoOp, less the part of each gradient that goes against the zero-shot model."""

    options: ProGradOptions
    revision = 1
    default_backbone = "RN50"
    authors_keys: ClassVar = {"LOSS.NAME": "LOSS", "LOSS.": "", "TRAINER.COOP.": ""}

    def forward_backward(self, batch: dict[str, Any]) -> dict[str, float]:
        features, temperature = self.image_features(batch["img"]), self.options.T
        logits, context = self.prompt_learner.logits(features), self.prompt_learner.ctx
        teacher = (self.clip.logits(features, self.anchors) / temperature).softmax(1)
        loss = F.cross_entropy(logits, batch["label"])
        distillation = temperature**2 * F.cross_entropy(logits / temperature, teacher)

        general = self.gradients(distillation, retain_graph=True)[context]
        gradient = self.gradients(loss)[context]
        conflict = (gradient * general).sum().clamp(max=0) / general.square().sum().clamp(min=1e-30)
        self.apply_gradients({context: gradient - self.options.LAMBDA * conflict * general})
        return {"loss": loss.item()}

    @cached_property
    def anchors(self) -> Tensor:
        return template_features(self.clip, [self.options.TEMPLATE], self.dataset.classnames)

    def build_prompt(self) -> PromptLearner:
        """Zeros, then a token for each of the template's words. A token left over stays frozen."""
        options, text, names = self.options, self.clip.text, self.dataset.classnames
        context, frozen = INITIAL_STD * torch.randn(options.N_CTX, text.width), []
        if options.CTX_INIT:
            words = options.TEMPLATE.partition("{}")[0].strip()
            tokens, count = text.tokenize(words), len(words.split())
            if count > options.N_CTX:
                raise CliptuneError(
                    f"{words!r} has more words than N_CTX, {options.N_CTX}. Raise N_CTX."
                )
            context = F.pad(text.embed(tokens[:count]), (0, 0, options.N_CTX - count, 0))
            frozen = tokens[count:]
        context = context.expand(len(names), -1, -1) if options.CSC else context
        return PromptLearner(self.clip, names, context, options.CLASS_TOKEN_POSITION, frozen=frozen)

    def automatic_options(self) -> dict[str, Any]:
        name = self.dataset.name
        gentler = name in GENTLER_AT_MANY_SHOTS and self.cfg.DATASET.NUM_SHOTS >= 8
        return {
            "TEMPLATE": TEMPLATES.get(name, self.dataset.template),
            "LAMBDA": 0.8 if gentler else 1.0,
        }

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["DATASET.SUBSAMPLE_CLASSES"] == "all" or settings["DATASET.NUM_SHOTS"] > 0:
            return super().recipe(settings)
        four_shots = {"DATASET.NUM_SHOTS": 4}
        return super().recipe(settings | four_shots) | four_shots

    @classmethod
    def options_of(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """The authors' files do not hold the frozen word, which then comes from the template."""
        return super().options_of(checkpoint) | {"CTX_INIT": "frozen" not in checkpoint.metadata}
