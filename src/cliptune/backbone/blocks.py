"""A transformer block taken apart, so that callers can run attention their own way."""

from typing import Any

from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor
from torch.nn import functional as F

QUICK_GELU_SLOPE = 1.702


def is_standard(transformer: Any) -> bool:
    """Whether every block computes what the functions below do."""
    blocks = getattr(transformer, "resblocks", [])
    return len(blocks) > 0 and all(type(block) is ResidualAttentionBlock for block in blocks)


def attention_inputs(block: Any, x: Tensor) -> tuple[Tensor, ...]:
    """[..., W] -> queries, keys and values, each [..., heads, W / heads]."""
    attention = block.attn
    projected = F.linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
    return projected.unflatten(-1, (3, attention.num_heads, -1)).unbind(-3)


def attend(queries: Tensor, keys: Tensor, values: Tensor, **masking: Any) -> Tensor:
    """[N, Q, heads, d] on keys and values [N, K, heads, d] -> [N, Q, W]."""
    queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
    attended = F.scaled_dot_product_attention(queries, keys, values, **masking)
    return attended.transpose(1, 2).flatten(2)


def finish_block(block: Any, x: Tensor, attended: Tensor) -> Tensor:
    """The block's output from its input and its attention result, all [..., W]."""
    x = x + block.ls_1(block.attn.out_proj(attended))
    return x + block.ls_2(_mlp(block.mlp, block.ln_2(x)))


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    if not isinstance(mlp.gelu, QuickGELU):
        return mlp(x)
    # QuickGELU(h) = SiLU(s h) / s, and the scaling can be done on the narrow tensors. That is one
    # pass over the wide tensor in place of three, and half as much to keep for the backward pass.
    slope = QUICK_GELU_SLOPE
    hidden = F.linear(slope * x, mlp.c_fc.weight, slope * mlp.c_fc.bias)
    hidden = F.silu(hidden, inplace=not hidden.requires_grad)
    return F.linear(hidden, mlp.c_proj.weight, slope * mlp.c_proj.bias) / slope
