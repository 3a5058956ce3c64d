"""Bounds the text encoders' memory, however many classes and contexts there are."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cliptune.backbone import Clip
from cliptune.backbone.precision import gpu_graph_bytes
from cliptune.peak_memory import release_freed_memory

from .layout import Prompt

CPU_CHUNK_TOKENS, GPU_CHUNK_TOKENS = 1536, 65_536
CPU_GRAPH_BYTES = 3 * 10**9
# The backward pass keeps about 11 fp32 vectors a token in each text block.
BYTES_PER_TOKEN_AND_CHANNEL = 11 * 4


class MemoryBudget:
    """The memory of one pass. Chunks past it are computed again in the backward pass."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        if clip.device.type != "cuda":
            self.chunk_tokens, size = CPU_CHUNK_TOKENS, float(CPU_GRAPH_BYTES)
        else:
            self.chunk_tokens, size = GPU_CHUNK_TOKENS, gpu_graph_bytes(clip.device)
        self._tokens_left = size / (BYTES_PER_TOKEN_AND_CHANNEL * clip.text.width * clip.text.depth)
        self._half = self._tokens_left / 2
        self.chunk_tokens = min(self.chunk_tokens, int(self._tokens_left))

    def contexts_at_once(self, prompts: Sequence[Prompt]) -> int:
        """How many contexts' graphs surely fit together."""
        text = self._clip.text
        packs = self._clip.fast_text and text.is_causal
        tokens = sum(map(len, prompts)) if packs else text.context_length * len(prompts)
        return max(1, int(self._tokens_left // tokens))

    def run(self, tokens: int, encode: Callable[..., Tensor], *arguments: Any) -> Tensor:
        self._tokens_left -= tokens
        if not torch.is_grad_enabled() or self._tokens_left > self._half:
            return encode(*arguments)
        # What a chunk frees lies in holes between what it keeps, and would add up over the chunks.
        release_freed_memory()
        if self._tokens_left >= 0:
            return encode(*arguments)
        features = checkpoint(encode, *arguments, use_reentrant=False)
        if features.requires_grad:
            features.register_hook(lambda _: release_freed_memory())
        return features
