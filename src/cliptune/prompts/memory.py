"""Bounds the text encoders' memory, however many classes and contexts there are."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cliptune.backbone import Clip

CPU_CHUNK_TOKENS, GPU_CHUNK_TOKENS = 1536, 65_536
CPU_GRAPH_BYTES = 3 * 2**30
GPU_GRAPH_SHARE = 0.25
# The backward pass keeps about 11 fp32 vectors a token in each text block.
BYTES_PER_TOKEN_AND_CHANNEL = 11 * 4


class MemoryBudget:
    """The memory of one pass. Chunks past it are computed again in the backward pass."""

    def __init__(self, clip: Clip) -> None:
        if clip.device.type != "cuda":
            self.chunk_tokens, size = CPU_CHUNK_TOKENS, float(CPU_GRAPH_BYTES)
        else:
            total = torch.cuda.get_device_properties(clip.device).total_memory
            self.chunk_tokens, size = GPU_CHUNK_TOKENS, GPU_GRAPH_SHARE * total
        self._tokens_left = size / (BYTES_PER_TOKEN_AND_CHANNEL * clip.text.width * clip.text.depth)
        self.chunk_tokens = min(self.chunk_tokens, int(self._tokens_left))

    def run(self, tokens: int, encode: Callable[..., Tensor], *arguments: Any) -> Tensor:
        self._tokens_left -= tokens
        if self._tokens_left < 0 and torch.is_grad_enabled():
            return checkpoint(encode, *arguments, use_reentrant=False)
        return encode(*arguments)


def release_freed_memory() -> None:
    """Building a graph leaves holes between its tensors, half as large again, which glibc keeps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
