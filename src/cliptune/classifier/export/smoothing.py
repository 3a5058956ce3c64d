"""SmoothQuant (Xiao et al. 2023, https://arxiv.org/abs/2211.10438) for a DINOv2's blocks.

A few channels of a transformer's activations are far larger than the rest, which one int8 range for
all would round away. So each channel is centred and scaled before a product, whose weights undo it.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FLOOR = 1e-3  # For a channel that hardly varies in the calibration pictures, or is hardly read.


@torch.no_grad()
def smooth(dino: Any, images: Tensor) -> None:
    """In place, by normalised pictures [N, 3, H, W]. In fp32 its features stay as they were."""
    x, blocks = dino.embed(images), dino.transformer.resblocks
    for at, block in enumerate(blocks):
        blocks[at] = SmoothBlock(block)
        x = blocks[at].calibrate(x)


class SmoothBlock(nn.Module):
    """It takes over a block's weights, and folds the block's constant factors into them."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block, attention, last = block, block.attn, block.mlp.c_proj
        self.projection = attention.in_proj_weight, attention.in_proj_bias
        _apply(*self._part(0), 0, torch.tensor(math.sqrt(attention.head_dim)))
        for layer, factors in ((attention.out_proj, block.ls_1), (last, block.ls_2)):
            _apply(layer.weight, layer.bias, 0, 1 / factors.scale)
        # Nothing can be folded through the activation, so its scale is a step of its own.
        self.scale: Tensor = nn.Buffer(torch.ones(last.in_features))

    def forward(self, x: Tensor) -> Tensor:
        """[N, L, W] -> [N, L, W]."""
        x = x + self.block.attn.out_proj(self._attended(x))
        return x + self.block.mlp.c_proj(self._hidden(x) * self.scale)

    def calibrate(self, x: Tensor) -> Tensor:
        """As `forward`, and it smooths the inputs of the four products by these."""
        block, attended = self.block, self._attended(x)
        out, first, last = block.attn.out_proj, block.mlp.c_fc, block.mlp.c_proj
        middle = x + out(attended)
        result = middle + last(hidden := self._hidden(middle))
        for norm, inputs, layer in (
            (block.ln_1, x, self.projection),
            (block.ln_2, middle, (first.weight, first.bias)),
        ):
            _apply(norm.weight, norm.bias, *_absorb(norm(inputs), *layer))
        # Attention gives weighted means of the values, so it passes their shift and scale on.
        _apply(*self._part(2), *_absorb(attended, out.weight, out.bias))
        self.scale = self.scale / _absorb(hidden, last.weight, None)[1]
        return result

    def _part(self, at: int) -> tuple[Tensor, Tensor]:
        """The weight and the bias of the queries (0), keys (1) or values (2)."""
        return self.projection[0].chunk(3)[at], self.projection[1].chunk(3)[at]

    def _attended(self, x: Tensor) -> Tensor:
        """Spelled out, as PyTorch's own attention is exported with many more steps."""
        attention = self.block.attn
        x = F.linear(self.block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
        queries, keys, values = x.unflatten(2, (-1, attention.head_dim)).transpose(1, 2).chunk(3, 1)
        return ((queries @ keys.mT).softmax(3) @ values).transpose(1, 2).flatten(2)

    def _hidden(self, x: Tensor) -> Tensor:
        return self.block.mlp.gelu(self.block.mlp.c_fc(self.block.ln_2(x)))


def _absorb(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """Makes a layer [O, I] take (inputs - shift) / scale, and returns the two, each [I].

    The scale leaves half of the channels' unevenness to the inputs, and half to the weights.
    """
    inputs = inputs.flatten(0, 1)
    shift = torch.zeros(inputs.shape[1]) if bias is None else inputs.mean(0)
    reach = (inputs - shift).abs().amax(0)
    # Each row of the weights gets a range of its own.
    share = F.normalize(weight, torch.inf, eps=1e-30).square().mean(0).sqrt()
    scale = (reach.clamp(min=FLOOR) / share.clamp(min=FLOOR)).sqrt()
    if bias is not None:
        bias += weight @ shift
    weight *= scale
    return shift, scale


def _apply(weight: Tensor, bias: Tensor, shift: Tensor | float, scale: Tensor) -> None:
    """Makes a layer [O, I], or a norm [O], give (outputs - shift) / scale."""
    weight.movedim(0, -1).div_(scale)
    bias.sub_(shift).div_(scale)
