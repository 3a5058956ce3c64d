"""A causal text encoder without padding, in which the prompts share nothing. Dropout needs that."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.backbone.blocks import run_block

from .layout import Prompt, fill_slots
from .plain import PlainEncoder


class UnsharedEncoder(PlainEncoder):
    def __init__(self, clip: Clip, prompts: Sequence[Prompt], insert_at: int | None = None) -> None:
        super().__init__(clip, prompts, insert_at)
        self._tokens, self._end = self._tokens[:, : max(map(len, prompts))], prompts[0][-1]

    def _encode(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        text, flat, write = self._clip.text, tokens.flatten(), self._writer(tokens, vectors)
        x = fill_slots(text.embedding(flat.clamp(min=0)), flat, vectors)
        x = (
            x.reshape(-1, tokens.shape[1], text.width)
            + text.positional_embedding[: tokens.shape[1]]
        )
        ends = (tokens == self._end).int().argmax(1).repeat(len(vectors))
        with self._clip.precision.autocast():
            for index, block in enumerate(text.blocks):
                x = run_block(block, write(index, x), is_causal=True)
            features = text.project(write.without_inserted(x)[torch.arange(len(x)), ends])
        return features.float().unflatten(0, (len(vectors), -1))
