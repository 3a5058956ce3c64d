"""A frozen layer's matrix product in 8-bit integers, on a CPU.

Each token is rounded by its own range, so that nothing depends on the rest of a batch. A few of a
transformer's channels are far larger than the others, and would use up that range. So tokens and
weights are first turned by a Hadamard matrix, which spreads them and leaves the product as it is
(Ashkboos et al. 2024, https://arxiv.org/abs/2404.00456).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, reduce

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

CHANNELS_TURNED = 32  # Together. More take longer, and gain little.
ZERO, STEPS = 128, 127  # Of a token's unsigned bytes.

_is_asked_for = ContextVar("int8", default=False)
_packed = WeakIdKeyDictionary()  # By weight: its version, and its integers and their scales.


@contextmanager
def in_int8(is_asked_for: bool = True) -> Iterator[None]:
    earlier = _is_asked_for.set(is_asked_for)
    try:
        yield
    finally:
        _is_asked_for.reset(earlier)


def applies_to(*inputs: Tensor | None) -> bool:
    """Rounding has no gradient, so whatever needs one stays in fp32."""
    return (
        not torch.compiler.is_compiling()
        and _is_asked_for.get()
        and not any(one is not None and one.requires_grad for one in inputs)
    )


def int8_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`: [..., I] and [O, I] -> [..., O]."""
    if _packed.get(weight, [None])[0] != weight._version:
        _packed[weight] = weight._version, *_pack(_turned(weight), weight_steps())
    tokens = _turned(x.reshape(-1, x.shape[-1]))
    reach = tokens.amax(1, keepdim=True).maximum(-tokens.amin(1, keepdim=True))
    step = reach.clamp_(min=1e-30) / STEPS
    # PyTorch does not vectorise this with a scalar in place of the row, nor a cast straight to
    # unsigned bytes. The cast rounds down.
    torch.addcmul(tokens.new_full(tokens.shape[1:], ZERO + 0.5), tokens, 1 / step, out=tokens)
    rows = _product(tokens.short().byte(), *_packed[weight][1:])
    torch.addcmul(rows.new_zeros(len(weight)) if bias is None else bias, rows, step, out=rows)
    return rows.view(*x.shape[:-1], -1)


@cache
def weight_steps() -> int:
    """The largest weight with which this processor's products are right; 0 if it has none.

    Without VNNI, sums overflow unless weights have 7 bits. The operators are private to PyTorch,
    which has them on x86, so they are trusted only once they have given a right product.
    """
    for steps in (127, 63):
        with suppress(AttributeError, RuntimeError, TypeError):
            largest = torch.full([64, 64], ZERO + STEPS, dtype=torch.uint8)
            product = _product(largest, *_pack(torch.ones(64, 64), steps))
            if torch.allclose(product, torch.tensor(64.0 * STEPS)):
                return steps
    return 0


def _pack(weight: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    scales = weight.abs().amax(1).clamp(min=1e-30) / steps
    integers = (weight / scales[:, None]).round_().to(torch.int8)
    return torch.ops.onednn.qlinear_prepack(integers, None), scales


def _product(tokens: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    zeros = torch.zeros(len(scales), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        tokens, 1.0, ZERO, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def _turned(rows: Tensor) -> Tensor:
    turn = _hadamard(math.gcd(rows.shape[1], CHANNELS_TURNED))
    parts = rows.reshape(-1, len(turn))
    return torch.ops.mkldnn._linear_pointwise(parts, turn, None, "none", [], "").view(rows.shape)


@cache
def _hadamard(size: int) -> Tensor:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2)
    return reduce(torch.kron, [pair] * (size.bit_length() - 1), torch.ones(1, 1))
