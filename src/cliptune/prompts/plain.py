"""The plain text encoder: every prompt padded to full length and run through open_clip."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.backbone.blocks import editing_inputs

from .layout import DeepWriter, Prompt, fill_slots
from .memory import MemoryBudget


class PlainEncoder:
    """The definition that the packed encoder is tested against, and the path for other towers."""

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
