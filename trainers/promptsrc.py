"""PromptSRC: Self-regulating Prompts (https://arxiv.org/abs/2307.06948)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune import CliptuneError
from cliptune.engine import TRAINER_REGISTRY, option
from cliptune.prompts import Checkpoint, expand_templates, template_features, unit

from .ivlp import IVLP, IVLPOptions, deep_recipe

LATE_AVERAGE = ("StanfordCars", "OxfordFlowers", "FGVCAircraft", "DescribableTextures", "EuroSAT")


@dataclass(frozen=True)
class PromptSRCOptions(IVLPOptions):
    N_CTX_TEXT: int = option(4, least=0)
    N_CTX_VISION: int = option(4, least=0)
    TEXT_LOSS_WEIGHT: float = option(25.0, least=0)  # The pull towards the templates' features.
    IMAGE_LOSS_WEIGHT: float = option(10.0, least=0)  # The pull towards the plain image's.
    N_TEMPLATES: int = option(60, least=1, most=80)  # How many of CLIP's are averaged.
    # Of the Gaussian that weighs the epochs: the authors' for a benchmark, else 30, or 15 on half
    # of the classes.
    GPA_MEAN: float = option(None)
    GPA_STD: float = option(None, above=0)  # The authors', else 30, or 1 on half of the classes.


def epoch_weights(epochs: int, mean: float, std: float) -> Tensor:
    """A Gaussian over the epochs, counted from 1, that sums to 1."""
    return (-((torch.arange(1.0, epochs + 1) - mean) / std).square() / 2).softmax(0)


@TRAINER_REGISTRY.register()
class PromptSRC(IVLP):
    """IVLP, held close to the unprompted model. It keeps a weighted mean of its epochs' prompts."""

    options: PromptSRCOptions
    revision = 1
    share_of_blocks = 9 / 12
    _average: dict[str, Tensor] | None = None

    def check_cfg(self, cfg: Any) -> None:
        if cfg.TEST.FINAL_MODEL == "best_val":
            raise CliptuneError("PromptSRC tests its epochs' mean. Set TEST.FINAL_MODEL last_step.")

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        features, classes = unit(self.model.encode_images(images)), self.model.class_features()[0]
        frozen = self.image_features(images)
        logits = self.clip.logits(features, classes)
        frozen_logits = self.clip.logits(frozen, self.anchors)
        divergence = F.kl_div(
            logits.log_softmax(1), frozen_logits.log_softmax(1), reduction="sum", log_target=True
        )
        return (
            F.cross_entropy(logits, labels)
            + self.options.TEXT_LOSS_WEIGHT * F.l1_loss(classes, self.anchors)
            + self.options.IMAGE_LOSS_WEIGHT * F.l1_loss(features, frozen)
            + divergence / logits.numel()
        )

    @cached_property
    def anchors(self) -> Tensor:
        templates = expand_templates(["openai80"])[: self.options.N_TEMPLATES]
        return template_features(self.clip, templates, self.dataset.classnames, each_unit=False)

    def after_epoch(self) -> None:
        options = self.options
        weights = epoch_weights(self.cfg.OPTIM.MAX_EPOCH, options.GPA_MEAN, options.GPA_STD)
        earlier = (self.epoch and self._average) or {}
        self._average = {
            key: weights[self.epoch] * value.cpu() + earlier.get(key, 0)
            for key, value in self.model.state_dict().items()
        }

    def after_train(self) -> None:
        self.model.load_state_dict(self._average)
        self._average = None

    def checkpoint_metadata(self) -> dict[str, Any]:
        return super().checkpoint_metadata() | {"average_so_far": self._average}

    def load_weights(self, checkpoint: Checkpoint) -> None:
        super().load_weights(checkpoint)
        self._average = checkpoint.metadata.get("average_so_far")
        if self.cfg.RESUME and not self._average and checkpoint.epoch != self.cfg.OPTIM.MAX_EPOCH:
            raise checkpoint.mismatch("it lacks its earlier epochs' mean. Give it to --model-dir.")

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        few_shot = settings["DATASET.SUBSAMPLE_CLASSES"] == "all"
        return super().recipe(settings) | deep_recipe(0.0025, 50 if few_shot else 20)

    def automatic_options(self) -> dict[str, Any]:
        mean, std = (45.0, 5.0) if self.dataset.name in LATE_AVERAGE else (30.0, 30.0)
        if self.cfg.DATASET.SUBSAMPLE_CLASSES != "all":
            mean, std = 15.0, 1.0
        return super().automatic_options() | {"GPA_MEAN": mean, "GPA_STD": std}
