"""The mean and variance of what enters each block of an image tower, over a dataset."""

from collections.abc import Iterable

import torch
from torch import Tensor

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
