"""CLIP's image towers without the work whose result they throw away. Exact up to rounding."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from .blocks import attend, attention_inputs, finish_block, is_standard


def fast_image_tower(visual: Any) -> Callable[[Tensor], Tensor] | None:
    """Images [N, 3, H, W] -> features [N, D], or None for a tower that has no fast form."""
    if type(visual) is ModifiedResNet:
        return partial(_resnet, _fold_batch_norms(visual))
    if (
        type(visual) is VisionTransformer
        and is_standard(visual.transformer)
        and visual.attn_pool is None
        and visual.pool_type == "tok"
    ):
        return partial(_vision_transformer, visual)
    return None


def _vision_transformer(visual: Any, images: Tensor) -> Tensor:
    x = visual._embeds(images)
    blocks = visual.transformer.resblocks
    for block in blocks:
        queries, keys, values = attention_inputs(block, x)
        if block is blocks[-1]:  # Only the class token is read from here on.
            x, queries = x[:, :1], queries[:, :1]
        x = finish_block(block, x, attend(queries, keys, values))
    return visual.ln_post(x[:, 0]) @ visual.proj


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


def _resnet(visual: Any, images: Tensor) -> Tensor:
    x = visual.stem(images.contiguous(memory_format=torch.channels_last))
    x = visual.layer4(visual.layer3(visual.layer2(visual.layer1(x))))
    return _attention_pool(visual.attnpool, x.flatten(2).mT)


def _attention_pool(pool: Any, cells: Tensor) -> Tensor:
    """[N, cells, W] -> [N, D].

    Only one query is read. So project that query back through the key weights, and the weighted
    mean of the cells through the value weights, in place of projecting every cell. The key bias
    moves all scores alike, which softmax ignores.
    """
    x = torch.cat([cells.mean(1, keepdim=True), cells], 1) + pool.positional_embedding
    heads = (pool.num_heads, -1)
    query = pool.q_proj(x[:, 0]).unflatten(1, heads)
    query = query * query.shape[-1] ** -0.5
    probe = torch.einsum("nhd,hdw->nhw", query, pool.k_proj.weight.unflatten(0, heads))
    mixed = (probe @ x.mT).softmax(-1) @ x
    values = torch.einsum("nhw,hdw->nhd", mixed, pool.v_proj.weight.unflatten(0, heads))
    return pool.c_proj(values.flatten(1) + pool.v_proj.bias)
