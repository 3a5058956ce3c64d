"""MEMO (https://arxiv.org/abs/2110.09506), with the confidence selection that TPT adds to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliptune.adaptation import (
    ViewMaker,
    blending_statistics,
    descend,
    marginal_entropy,
    most_confident,
)
from cliptune.backbone import (
    ImageModel,
    imagenet_indices_of,
    is_imagenet_classifier,
    load_imagenet_classifier,
)
from cliptune.engine import TRAINER_REGISTRY, Trainer, ViewOptions, option
from cliptune.prompts import template_features, unit

# The authors give Pillow a fill of 128, which in an RGB picture is not grey but this.
FILL = (128, 0, 0)
SEEDS = 2**32  # No run's seed reaches this, so no later step has another run's views.


@dataclass(frozen=True)
class MEMOOptions(ViewOptions):
    SELECTION_P: float = option(1.0, above=0, most=1)  # The share of views kept. 1 is plain MEMO.
    STEPS: int = option(1, least=0)  # Of SGD. Each draws and selects new views.
    LR: float = option(0.00025, least=0)  # The learning rate.
    # The stored statistics' share in a batch norm.
    BN_PRIOR: float = option(16 / 17, least=0, most=1)


@TRAINER_REGISTRY.register()
class MEMO(Trainer):
    """Tunes a whole image classifier on each test image. A CLIP gets its zero-shot head."""

    options: MEMOOptions
    default_backbone = "torchvision/resnet50"
    revision = 2
    can_approximate = True

    def infer(self, prepared: Sequence[Any]) -> Tensor:
        return torch.cat([self._adapt(image, pixels) for image, pixels in prepared])

    def _adapt(self, image: Image.Image, pixels: Tensor) -> Tensor:
        """One picture, and its views for the first step -> logits [1, C]."""
        self.network.restore_from(self.image_model)
        if self.approximation:
            logits = self._logits_with_batch_statistics(self.network.normalize(pixels))
            is_sure = self.approximation.is_sure(logits[0])
            tuned_on = 0 if is_sure else self.options.STEPS * self.options.N_VIEWS
            self.approximation.views_used.append(1 + tuned_on)
            if is_sure:
                return logits
            pixels = self._views(image, step=0)
        optimizer = torch.optim.SGD(self.network.image_parameters(), self.options.LR)
        for step in range(self.options.STEPS):
            views = self.network.normalize((self._views(image, step) if step else pixels)[1:])
            logits = self._logits_with_batch_statistics(views)
            kept = most_confident(logits, self.options.SELECTION_P)
            # No gradient flows through the statistics, so only the kept views need a graph.
            with torch.enable_grad():
                logits = self._head(self.network.encode_images(views[kept]))
                descend(optimizer, marginal_entropy(logits), self.precision)
        return self._logits_with_batch_statistics(self.network.normalize(pixels[:1]))

    def model_inference(self, images: Tensor) -> Tensor:
        """Untuned, for a heat map."""
        return self._head(self.image_model.encode_images(images))

    def _logits_with_batch_statistics(self, images: Tensor) -> Tensor:
        with blending_statistics(self.network, self.image_model, self.options.BN_PRIOR):
            return self._head(self.network.encode_together(images))

    @cached_property
    def image_model(self) -> ImageModel:
        name = self.cfg.MODEL.BACKBONE.NAME
        if is_imagenet_classifier(name):
            return load_imagenet_classifier(name, self.precision)
        return self.clip

    def build_model(self) -> None:
        self.network = self.image_model.scratch_copy()
        for parameter in self.network.image_parameters():
            parameter.requires_grad_()
        names = self.dataset.classnames
        if is_imagenet_classifier(self.network.name):
            columns = self.dataset.imagenet_indices or imagenet_indices_of(names)
            self._head = lambda outputs: outputs[:, columns]
        else:
            classes = template_features(self.clip, [self.dataset.template], self.dataset.wordings)
            self._head = lambda outputs: self.clip.logits(unit(outputs), classes)

    @property
    def test_batch_size(self) -> int:
        return self.cfg.TEST.TUNING_BATCH or 1  # Each image needs the whole network to itself.

    def prepare(self, image: Image.Image) -> Any:
        return image, super().prepare(image)[None] if self.approximation else self._views(image, 0)

    def _views(self, image: Image.Image, step: int) -> Tensor:
        """The centre crop, then the random views, which each step draws anew: [1 + N, 3, H, W]."""
        count = 1 + (self.options.N_VIEWS if self.options.STEPS else 0)
        maker = ViewMaker(self.network.preprocess, count, True, self.cfg.SEED + step * SEEDS)
        return maker.pixels(image, FILL)
