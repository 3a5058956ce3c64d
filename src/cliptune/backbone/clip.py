"""A CLIP model behind the few operations that prompt tuning needs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import open_clip
from torch import Tensor, nn
from torchvision.transforms import Compose

from .fast_image import fast_image_tower
from .image_model import ImageModel, Preprocess
from .precision import Precision
from .text_tower import TextTower

_TENSOR_STEPS = 3  # An open_clip transform ends with: to RGB, to tensor, normalise.


class Clip(ImageModel):
    """With `fast` off, both towers run through open_clip's own code."""

    def __init__(
        self, name: str, model: nn.Module, tokenizer: Any, precision: Precision, fast: bool = True
    ) -> None:
        super().__init__(name, model, _preprocess_of(model), precision)
        self.fast = fast
        self.text = TextTower(self.model, tokenizer)
        self.logit_scale = float(self.model.logit_scale.exp())
        self._weights_change = False

    @cached_property
    def feature_width(self) -> int:
        return self.text.encode(self.text.padded([self.text.frame([])])).shape[-1]

    def logits(self, image_features: Tensor, class_features: Tensor) -> Tensor:
        """Unit features [..., N, D] and [..., C, D] -> [..., N, C]."""
        return self.logit_scale * image_features @ class_features.mT

    def image_parameters(self) -> list[nn.Parameter]:
        return list(self.model.visual.parameters())

    def text_parameters(self) -> list[nn.Parameter]:
        named = self.model.named_parameters()
        return [value for name, value in named if not name.startswith(("visual.", "logit_"))]

    def scratch_copy(self) -> "Clip":
        scratch = super().scratch_copy()
        scratch._weights_change = True
        vars(scratch).pop("_image_tower", None)
        return scratch

    def _forward(self, images: Tensor) -> Tensor:
        return self._image_tower(images)

    @cached_property
    def _image_tower(self) -> Callable[[Tensor], Tensor]:
        # The fast tower may hold folded copies of the weights, which tuning would not reach.
        usable = self.fast and not self._weights_change
        return (usable and fast_image_tower(self.model.visual)) or self.model.encode_image


def _preprocess_of(model: nn.Module) -> Preprocess:
    settings = open_clip.get_model_preprocess_cfg(model)
    size = settings["size"]
    mean = tuple(settings.get("mean", open_clip.OPENAI_DATASET_MEAN))
    std = tuple(settings.get("std", open_clip.OPENAI_DATASET_STD))
    interpolation = settings.get("interpolation", "bicubic")
    transform = open_clip.image_transform(
        size,
        is_train=False,
        resize_mode=settings.get("resize_mode"),
        interpolation=interpolation,
        fill_color=settings.get("fill_color", 0),
    )
    height, width = (size, size) if isinstance(size, int) else size
    centre_view = Compose(transform.transforms[:-_TENSOR_STEPS])
    return Preprocess((height, width), mean, std, interpolation, centre_view)
