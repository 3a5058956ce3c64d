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
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from .blocks import attend_once, is_standard, last_block_at, pool, run_block
from .image_prompts import PromptWriter
from .towers import SiglipImageTower


def fast_image_tower(visual: Any) -> Callable[[Tensor, PromptWriter], Tensor] | None:
    """Images [N, 3, H, W] -> features [N, D], or None for a tower that has no fast form."""
    if type(visual) is ModifiedResNet:
        return partial(_resnet, _fold_batch_norms(visual))
    if type(visual) is SiglipImageTower:
        return partial(_siglip, visual)
    if (
        type(visual) is VisionTransformer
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
    attention, probe = visual.pool.attn, visual.pool.probe[0]
    query = F.linear(
        probe, attention.in_proj_weight.chunk(3)[0], attention.in_proj_bias.chunk(3)[0]
    )
    attended = attend_once(attention, query.expand(len(x), -1), visual.ln_post(x))
    return visual.pool.refine(attention.out_proj(attended))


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
