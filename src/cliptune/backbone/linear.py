"""A frozen layer's matrix product, in the library that is fastest on this processor.

PyTorch gives fp32 products to MKL, which on AMD's processors has half the speed of its own oneDNN.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import int8
from .precision import processor_name

MIN_MULTIPLICATIONS = 2**22  # In a smaller product, oneDNN's setting up is most of the time.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`: [..., I] and [O, I] -> [..., O]."""
    if int8.applies_to(x, weight, bias):
        return int8.int8_linear(x, weight, bias)
    if (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # Graphs go elsewhere.
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not any(one is not None and one.requires_grad for one in (weight, bias))
        and x.numel() * len(weight) >= MIN_MULTIPLICATIONS
        and prefers_onednn()
        and torch.backends.mkldnn.enabled
    ):
        rows = _OneDnnLinear.apply(x.reshape(-1, x.shape[-1]), weight, bias)
        return rows.view(*x.shape[:-1], -1)
    return F.linear(x, weight, bias)


@cache
def prefers_onednn() -> bool:
    """Whether the processor has AVX-512 that MKL, being Intel's, leaves unused.

    The operator is private to PyTorch, so it is trusted only once it has given a right product.
    """
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or "Intel" in processor_name():
        return False
    x = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3)
    try:
        return torch.equal(_OneDnnLinear.forward(x, x, x[:, 0]), F.linear(x, x, x[:, 0]))
    except (AttributeError, RuntimeError, TypeError):
        return False


class _OneDnnLinear(torch.autograd.Function):
    """Of [N, I]. `Tensor.to_mkldnn` would copy both ends, and keep the input for the backward."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else bias.contiguous()  # oneDNN would ignore its stride.
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (weight,), (gradient,) = ctx.saved_tensors, gradients
        return linear(gradient, weight.T), None, None
