"""Means and variances inside an image tower: of each block's tokens, and of its batch norms."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cliptune.backbone import ImageModel
from cliptune.prompts.model import LearnedModel


@torch.no_grad()
def token_statistics(model: LearnedModel, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Batches of normalised images -> means and biased variances, each [blocks, tokens, W]."""
    blocks, count = len(model.clip.image_blocks), 0
    sums = [torch.zeros(())] * blocks

    def add(index: int, x: Tensor) -> None:
        if index < blocks:
            x = x.cpu().double()  # The variance is a small difference of large sums.
            sums[index] = sums[index] + torch.stack([x.sum(0), x.square().sum(0)])

    for images in batches:
        model.encode_images(images, add)
        count += len(images)
    means, squares = (torch.stack(sums) / count).unbind(1)
    return means.float(), (squares - means.square()).float()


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
