"""Learned tokens in a vision transformer, and a look at what enters its blocks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .blocks import editing_inputs

# It gets each block's index from 0 and its input [N, tokens, W]; last, one index on, the tower's
# output before pooling. What it returns, if anything, takes that tensor's place.
Observer = Callable[[int, Tensor], Tensor | None]


class PromptWriter:
    """Block 0's prompt [N or 1, K, W] follows the last patch; a deeper one takes its places."""

    def __init__(self, visual: Any, prompts: Tensor | None, observe: Observer | None) -> None:
        self._by_depth = [] if prompts is None else list(prompts.unbind(1))
        self._count = 0 if prompts is None else prompts.shape[2]
        self.observe = observe
        if self._by_depth:
            self._by_depth[0] = getattr(visual, "ln_pre", nn.Identity())(self._by_depth[0])

    def __call__(self, index: int, x: Tensor) -> Tensor:
        """The input of a block [N, tokens, W], with its prompt written in."""
        if index < len(self._by_depth):
            prompt = self._by_depth[index].expand(x.shape[0], -1, -1).to(x.dtype)
            x = torch.cat([self._without_prompts(x) if index else x, prompt], dim=1)
        return self._observed(index, x)

    def output(self, blocks: int, x: Tensor) -> Tensor:
        """What is pooled of the last block's output: prompts act through attention alone."""
        return self._without_prompts(self._observed(blocks, x))

    def _observed(self, index: int, x: Tensor) -> Tensor:
        replaced = self.observe(index, x) if self.observe else None
        return x if replaced is None else replaced

    def _without_prompts(self, x: Tensor) -> Tensor:
        return x[:, : x.shape[1] - self._count]


def plain_prompted(model: Any, images: Tensor, write: PromptWriter) -> Tensor:
    """The model's own pass, with the prompts put in by hooks."""
    blocks = model.visual.transformer.resblocks
    with (
        editing_inputs(blocks, write),
        blocks[-1].register_forward_hook(lambda _block, _input, x: write.output(len(blocks), x)),
    ):
        return model.encode_image(images, normalize=False)
