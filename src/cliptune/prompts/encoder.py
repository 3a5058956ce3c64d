"""The text encoders, which give the same values and gradients, and the choice among them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip
from cliptune.backbone.blocks import editing_inputs, last_block_at, run_block

from .layout import DeepWriter, Prompt, fill_slots
from .memory import MemoryBudget
from .packing import PackedEncoder

TextEncoder = Callable[[Tensor], Tensor]


def unit(features: Tensor) -> Tensor:
    """[..., D] at unit length."""
    return F.normalize(features, dim=-1)


def text_encoder(
    clip: Clip,
    prompts: Sequence[Prompt],
    *,
    insert_at: int | None = None,
    share: bool = True,
    normalize: bool = True,
) -> TextEncoder:
    """From learned vectors [B, K, W], or deep ones [B, depth, K, W], to unit features [B, C, D].

    With `insert_at`, they fill no slots, but follow the start token from that block on. Without
    `share`, prompts that begin alike are still computed apart.
    """
    fast: Any = PlainEncoder
    if clip.text.is_causal or clip.text.is_bidirectional:
        fast = PackedEncoder if share and clip.text.is_causal else UnsharedEncoder
    encoder = cache(lambda is_fast: (fast if is_fast else PlainEncoder)(clip, prompts, insert_at))

    def encode(vectors: Tensor) -> Tensor:
        features = encoder(clip.fast_text)(vectors)
        return unit(features) if normalize else features

    return encode


class PlainEncoder:
    """Every prompt padded to full length and run through open_clip.

    It is the definition that the fast ones are tested against, and the path for other towers.
    """

    def __init__(self, clip: Clip, prompts: Sequence[Prompt], insert_at: int | None = None) -> None:
        self._clip, self._insert_at = clip, insert_at
        self._tokens = clip.text.padded(prompts)

    def __call__(self, vectors: Tensor) -> Tensor:
        """Learned vectors [B, K, W] -> class features [B, C, D], not of unit length."""
        budget = MemoryBudget(self._clip)
        classes = max(1, budget.chunk_tokens // (len(vectors) * self._tokens.shape[1]))
        features = [
            budget.run(len(vectors) * tokens.numel(), self._encode, vectors, tokens)
            for tokens in self._tokens.split(classes)
        ]
        return torch.cat(features, dim=1)

    def _writer(self, tokens: Tensor, vectors: Tensor) -> DeepWriter:
        return DeepWriter(tokens, vectors, self._insert_at, len(self._clip.text.start))

    def _encode(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        text = self._clip.text
        words = torch.where(tokens < 0, text.placeholder, tokens)

        def with_vectors(embeddings: Tensor) -> Tensor:
            one_copy = embeddings[: len(tokens)].flatten(0, 1)
            return fill_slots(one_copy, tokens.flatten(), vectors).reshape(embeddings.shape)

        write = self._writer(tokens, vectors)
        with self._clip.precision.autocast(), ExitStack() as hooks:
            if write.inserted() or (vectors.dim() == 4 and vectors.shape[1] > 1):
                blocks = self._clip.text_blocks
                hooks.enter_context(editing_inputs(blocks, write))
                hooks.enter_context(
                    blocks[-1].register_forward_hook(lambda _, __, x: write.without_inserted(x))
                )
            features = text.encode(words.repeat(len(vectors), 1), with_vectors)
        return features.float().unflatten(0, (len(vectors), -1))


class UnsharedEncoder(PlainEncoder):
    """The fast one for prompts that share nothing, as under dropout, or in SigLIP.

    A causal tower is spared the padding. In SigLIP's every token sees every other, padding too,
    so it is spared only the last block's work for the tokens that are not read.
    """

    def __init__(self, clip: Clip, prompts: Sequence[Prompt], insert_at: int | None = None) -> None:
        super().__init__(clip, prompts, insert_at)
        self._is_causal, self._end = clip.text.is_causal, prompts[0][-1]
        if self._is_causal:
            self._tokens = self._tokens[:, : max(map(len, prompts))]

    def _encode(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """[B, K, W] and padded prompts [c, L] -> [B, c, D]."""
        text, flat, length = self._clip.text, tokens.flatten(), tokens.shape[1]
        x = fill_slots(text.embedding(flat.clamp(min=0)), flat, vectors)
        x = x.reshape(-1, length, text.width) + text.positional_embedding[:length]
        write, (*blocks, last) = self._writer(tokens, vectors), text.blocks
        with self._clip.precision.autocast():
            for index, block in enumerate(blocks):
                x = run_block(block, write(index, x), self._is_causal)
            x = write(len(blocks), x)
            if self._is_causal:
                ends = (tokens == self._end).int().argmax(1).repeat(len(vectors))
                x = write.without_inserted(run_block(last, x, True))[torch.arange(len(x)), ends]
            else:
                x = last_block_at(last, x, token=-1)
            return text.project(x).float().unflatten(0, (len(vectors), -1))
