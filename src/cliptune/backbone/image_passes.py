"""A pass through an image tower, with learned tokens written in: the plain way, and the fast.

The fast passes leave out the work whose result is thrown away, and are exact up to rounding.
"""

import copy
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from .blocks import (
    attend_once,
    editing_inputs,
    is_open_clips,
    is_standard,
    last_block_at,
    pool,
    run_block,
)
from .image_model import Observer
from .transformers_model import SiglipImageTower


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


def fast_image_tower(visual: Any) -> Callable[[Tensor, PromptWriter], Tensor] | None:
    """Images [N, 3, H, W] -> features [N, D], or None for a tower that has no fast form."""
    if is_open_clips(visual, "ModifiedResNet"):
        return partial(_resnet, _fold_batch_norms(visual))
    if type(visual) is SiglipImageTower:
        return partial(_siglip, visual)
    if (
        is_open_clips(visual, "VisionTransformer")
        and is_standard(visual.transformer)
        and visual.attn_pool is None
        and visual.pool_type == "tok"
    ):
        return partial(_vision_transformer, visual)
    return None


def _vision_transformer(visual: Any, images: Tensor, write: PromptWriter) -> Tensor:
    x = visual._embeds(images)
    *blocks, last = visual.transformer.resblocks
    for index, block in enumerate(blocks):
        x = run_block(block, write(index, x))
    x = write(len(blocks), x)
    if write.observe:
        class_token = write.output(len(blocks) + 1, run_block(last, x))[:, 0]
    else:
        class_token = last_block_at(last, x, token=0)
    return visual.ln_post(class_token) @ visual.proj


def _siglip(visual: Any, images: Tensor, write: PromptWriter) -> Tensor:
    x = visual._embeds(images)
    for index, block in enumerate(visual.transformer.resblocks):
        x = run_block(block, write(index, x))
    x = write.output(len(visual.transformer.resblocks), x)
    attended = attend_once(visual.pool.attn, visual.pool.probe[0], visual.ln_post(x))
    return visual.pool.refine(visual.pool.attn.out_proj(attended))


def _fold_batch_norms(visual: nn.Module) -> nn.Module:
    """A copy in which each convolution also does the work of the batch norm after it."""
    folded = copy.deepcopy(visual)
    for parent in list(folded.modules()):
        for (name, layer), (next_name, next_layer) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
                fused = fuse_conv_bn_eval(layer, next_layer)
                fused.weight.data = fused.weight.contiguous(memory_format=torch.channels_last)
                setattr(parent, name, fused)
                setattr(parent, next_name, nn.Identity())
    return folded


def _resnet(visual: Any, images: Tensor, _write: PromptWriter) -> Tensor:
    x = visual.stem(images.contiguous(memory_format=torch.channels_last))
    x = visual.layer4(visual.layer3(visual.layer2(visual.layer1(x))))
    return _attention_pool(visual.attnpool, x.flatten(2).mT)


def _attention_pool(layer: Any, cells: Tensor) -> Tensor:
    """[N, cells, W] -> [N, D]. Of all its queries, only the mean cell's is read."""
    x = torch.cat([cells.mean(1, keepdim=True), cells], 1) + layer.positional_embedding
    keys, values = layer.k_proj, layer.v_proj
    pooled = pool(layer.q_proj(x[:, 0]), x, keys.weight, values.weight, layer.num_heads)
    return layer.c_proj(pooled + values.bias)
