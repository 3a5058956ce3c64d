"""A transformer block taken apart, so that callers can run attention their own way."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import int8
from .linear import linear
from .precision import fastest_precision

QUICK_GELU_SLOPE = 1.702
ROWS_IN_CACHE = 48  # Few enough that several passes over them stay in the processor's cache.

Edit = Callable[[int, Tensor], Tensor]  # From a block's index and input to the input it gets.
# From "q", "k", "v" or "o", and that projection's input [..., W], to what is added to its output.
Update = Callable[[str, Tensor], Tensor | float]


def is_standard(transformer: Any) -> bool:
    """Whether every block computes what the functions below do."""
    blocks = getattr(transformer, "resblocks", [])
    return len(blocks) > 0 and all(
        type(block) is Block or is_open_clips(block, "ResidualAttentionBlock") for block in blocks
    )


def is_open_clips(layer: nn.Module, name: str) -> bool:
    """By its class's name, as importing open_clip takes seconds."""
    return type(layer).__name__ == name and type(layer).__module__.startswith("open_clip.")


class Block(nn.Module):
    """The weights of open_clip's unmasked block, for towers that are loaded without it."""

    def __init__(
        self, width: int, heads: int, mlp_ratio: float, act_layer: Any, norm_layer: Any
    ) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = norm_layer(width), norm_layer(width)
        self.attn = nn.MultiheadAttention(width, heads)
        self.mlp = feed_forward(width, mlp_ratio, act_layer)
        self.ls_1: nn.Module = nn.Identity()
        self.ls_2: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return run_block(self, x)


class Blocks(nn.Module):
    def __init__(self, width: int, layers: int, **block: Any) -> None:
        super().__init__()
        self.resblocks = nn.Sequential(*(Block(width, **block) for _ in range(layers)))

    def forward(self, x: Tensor) -> Tensor:
        return self.resblocks(x)


def feed_forward(width: int, ratio: float, activation: Any) -> nn.Sequential:
    hidden = int(width * ratio)
    layers = {"c_fc": nn.Linear(width, hidden), "gelu": activation()}
    return nn.Sequential(OrderedDict(**layers, c_proj=nn.Linear(hidden, width)))


@contextmanager
def editing_inputs(blocks: Iterable[nn.Module], edit: Edit) -> Iterator[None]:
    """Within this, the blocks' own code runs on what `edit` makes of their inputs.

    Where it adds tokens, a causal mask grows with them.
    """

    def hook(index: int, _block: nn.Module, inputs: Any, named: dict[str, Any]) -> tuple[Any, Any]:
        x = edit(index, inputs[0])
        if (mask := named.get("attn_mask")) is not None and mask.shape[-1] != x.shape[1]:
            named = named | {"attn_mask": mask.new_full([x.shape[1]] * 2, -math.inf).triu(1)}
        return (x, *inputs[1:]), named

    with ExitStack() as hooks:
        for index, block in enumerate(blocks):
            hooks.enter_context(
                block.register_forward_pre_hook(partial(hook, index), with_kwargs=True)
            )
        yield


def attention_inputs(block: Any, x: Tensor) -> tuple[Tensor, ...]:
    """[..., W] -> queries, keys and values, each [..., heads, W / heads]."""
    return _project_in(block.attn, block.ln_1(x))


def _project_in(attention: Any, x: Tensor) -> tuple[Tensor, ...]:
    parts = linear(x, attention.in_proj_weight, attention.in_proj_bias).chunk(3, -1)
    if update := getattr(attention, "update", None):
        parts = tuple(part + update(name, x) for name, part in zip("qkv", parts, strict=True))
    return tuple(part.unflatten(-1, (attention.num_heads, -1)) for part in parts)


def _project_out(attention: Any, x: Tensor) -> Tensor:
    projected, update = _apply(attention.out_proj, x), getattr(attention, "update", None)
    return projected + update("o", x) if update else projected


def _apply(layer: Any, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)


def update_projections(block: Any, update: Update) -> None:
    """From now on, on every path, each of its attention's projections gets `update` added."""
    block.attn.update, block.attn.forward = update, partial(_updated_attention, block.attn)


def _updated_attention(attention: Any, x: Tensor, attn_mask: Any = None, **_: Any) -> Tensor:
    return _project_out(attention, attend(*_project_in(attention, x), attn_mask=attn_mask))


def last_block_at(block: Any, x: Tensor, token: int) -> Tensor:
    """An unmasked block's output for the one token that is read: [N, L, W] -> [N, W]."""
    # In int8 the short way would round otherwise than a pass that also reads the blocks.
    if hasattr(block.attn, "update") or int8.applies_to(x):
        return run_block(block, x)[:, token]
    normed = block.ln_1(x)
    return finish_block(block, x[:, token], attend_once(block.attn, normed[:, token], normed))


def attend_once(attention: Any, token: Tensor, x: Tensor) -> Tensor:
    """`pool` for a token [N or 1, W], in a layer that keeps its three weights in one matrix."""
    query_weight, key_weight, value_weight = attention.in_proj_weight.chunk(3)
    query_bias, _, value_bias = attention.in_proj_bias.chunk(3)
    query = F.linear(token, query_weight, query_bias).expand(x.shape[0], -1)
    return pool(query, x, key_weight, value_weight, attention.num_heads) + value_bias


def pool(query: Tensor, x: Tensor, key_weight: Tensor, value_weight: Tensor, heads: int) -> Tensor:
    """The attention of one projected query [N, W] on tokens [N, L, W] -> [N, W], less the bias.

    The query goes back through the key weights, and the tokens' weighted mean through the value
    weights, in place of projecting every token. A key bias would move all scores alike.
    """
    query = query.unflatten(1, (heads, -1))
    query = query * query.shape[-1] ** -0.5
    probe = torch.einsum("nhd,hdw->nhw", query, key_weight.unflatten(0, (heads, -1)))
    mixed = (probe @ x.mT).softmax(-1) @ x
    return torch.einsum("nhw,hdw->nhd", mixed, value_weight.unflatten(0, (heads, -1))).flatten(1)


def run_block(block: Any, x: Tensor, is_causal: bool = False) -> Tensor:
    """[N, L, W] -> [N, L, W]."""
    return finish_block(block, x, attend(*attention_inputs(block, x), is_causal=is_causal))


def attend(queries: Tensor, keys: Tensor, values: Tensor, **masking: Any) -> Tensor:
    """[N, Q, heads, d] on keys and values [N, K, heads, d] -> [N, Q, W]."""
    queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
    if int8.applies_to(queries, keys, values) and _has_fast_bf16():
        # Beside int8's rounding, bf16's is nothing. Pictures have no mask.
        scores = (queries.bfloat16() @ keys.bfloat16().mT).mul_(queries.shape[-1] ** -0.5)
        return (scores.softmax(-1) @ values.bfloat16()).transpose(1, 2).flatten(2).float()
    attended = F.scaled_dot_product_attention(queries, keys, values, **masking)
    return attended.transpose(1, 2).flatten(2)


@cache
def _has_fast_bf16() -> bool:
    return fastest_precision(torch.device("cpu")) == "bf16"


def finish_block(block: Any, x: Tensor, attended: Tensor) -> Tensor:
    """The block's output from its input and its attention result, all [..., W]."""
    x = x + block.ls_1(_project_out(block.attn, attended))
    return x + block.ls_2(_mlp(block.mlp, block.ln_2(x)))


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    if not is_open_clips(mlp.gelu, "QuickGELU"):
        hidden = _apply(mlp.c_fc, x)
        in_place = hidden.is_cpu and hidden.dtype == torch.float32 and not hidden.requires_grad
        is_tanh = getattr(mlp.gelu, "approximate", None) == "tanh"
        if in_place and is_tanh and not torch.compiler.is_compiling():
            return _apply(mlp.c_proj, _tanh_gelu_(hidden))
        return _apply(mlp.c_proj, mlp.gelu(hidden))
    # QuickGELU(h) = SiLU(s h) / s, and the scaling can be done on the narrow tensors. That is one
    # pass over the wide tensor in place of three, and half as much to keep for the backward pass.
    slope = QUICK_GELU_SLOPE
    hidden = linear(slope * x, mlp.c_fc.weight, slope * mlp.c_fc.bias)
    hidden = F.silu(hidden, inplace=not hidden.requires_grad)
    return linear(hidden, mlp.c_proj.weight, slope * mlp.c_proj.bias) / slope


def _tanh_gelu_(hidden: Tensor) -> Tensor:
    """SigLIP's activation h (1 + tanh u) / 2 as h sigmoid(2u), since a CPU's tanh is slow."""
    slope = hidden.new_tensor(2 * math.sqrt(2 / math.pi))
    for rows in hidden.view(-1, hidden.shape[-1]).split(ROWS_IN_CACHE):
        rows.mul_(slope.addcmul(rows, rows, value=0.044715 * float(slope)).mul_(rows).sigmoid_())
    return hidden
