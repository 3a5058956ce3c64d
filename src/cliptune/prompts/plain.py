"""The plain text encoder: every prompt padded to full length and run through open_clip."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.backbone.blocks import editing_inputs

from .layout import Prompt, fill_deep_slots, fill_slots
from .memory import MemoryBudget


class PlainEncoder:
    """The definition that the packed encoder is tested against, and the path for other towers."""

    def __init__(self, clip: Clip, prompts: Sequence[Prompt]) -> None:
        self._clip = clip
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

    def _encode(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        text = self._clip.text
        words = torch.where(tokens < 0, text.placeholder, tokens)

        def with_vectors(embeddings: Tensor) -> Tensor:
            one_copy = embeddings[: len(tokens)].flatten(0, 1)
            return fill_slots(one_copy, tokens.flatten(), vectors).reshape(embeddings.shape)

        deep: Iterable[nn.Module] = (
            text.blocks if vectors.dim() == 4 and vectors.shape[1] > 1 else []
        )
        with (
            self._clip.precision.autocast(),
            editing_inputs(deep, partial(fill_deep_slots, tokens, vectors)),
        ):
            features = text.encode(words.repeat(len(vectors), 1), with_vectors)
        return features.float().unflatten(0, (len(vectors), -1))
