"""Test-time tuning of the encoders' own weights, on a scratch copy of the model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip, ImageModel
from cliptune.errors import CliptuneError

from .episodes import Episode
from .start import Start
from .view_features import Views

WEIGHT_GROUPS = ("text_encoder", "image_encoder", "model")


class ScratchModel:
    """A copy of the backbone in which one of `WEIGHT_GROUPS` can be tuned."""

    def __init__(self, original: Clip, group: str) -> None:
        self._original = original
        self.group = group
        self.clip = original.scratch_copy()

    def restored_parameters(self) -> list[Tensor]:
        self.clip.restore_from(self._original)
        text = self.clip.text_parameters() if self.group != "image_encoder" else []
        image = self.clip.image_parameters() if self.group != "text_encoder" else []
        return [parameter.requires_grad_() for parameter in (*text, *image)]


class WeightsEpisode(Episode):
    """Tunes weights with SGD, for one image. The whole model includes the context."""

    def __init__(self, scratch: ScratchModel, start: Start, views: Views, lr: float) -> None:
        if not start.is_context:
            raise CliptuneError("Weights are tuned only beside a plain context. Leave PARAMS out.")
        self._scratch = scratch
        self._encode_text = start.encoder(views, scratch.clip)
        self._context = start.vectors(views).requires_grad_(scratch.group == "model")
        self._untuned_classes = start.class_features(views)
        optimizer = torch.optim.SGD([*scratch.restored_parameters(), self._context], lr)
        super().__init__(scratch.clip, views, optimizer, self._untuned_classes)

    def _encode_classes(self) -> Tensor:
        if self._scratch.group == "image_encoder":
            return self._untuned_classes
        return self._encode_text(self._context)

    def view_features(self, views: Tensor) -> Tensor:
        if self._scratch.group == "text_encoder":
            return super().view_features(views)
        return self._encode_again(views, self._clip.encode_images)


@contextmanager
def blending_statistics(scratch: ImageModel, original: ImageModel, prior: float) -> Iterator[None]:
    """Within this, a pass through `scratch` first sets each batch norm's statistics: `prior` parts
    the original's, and the rest from the batch at hand. They stay so for later passes."""

    def blend(stored: Any, layer: Any, inputs: tuple[Tensor]) -> None:
        batch = inputs[0].float()
        variance, mean = stored.running_var, stored.running_mean
        if batch[:, 0].numel() > 1:  # A single value has no variance.
            variance, mean = torch.var_mean(batch, dim=(0, 2, 3))
        layer.running_mean = mean.lerp(stored.running_mean, prior)
        layer.running_var = variance.lerp(stored.running_var, prior)

    with ExitStack() as hooks, torch.no_grad():
        for layer, stored in zip(scratch.model.modules(), original.model.modules(), strict=True):
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(partial(blend, stored)))
        yield
