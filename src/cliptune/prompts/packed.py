"""The packed text encoder: the plain one's values and gradients from a fraction of the tokens."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip
from cliptune.backbone.blocks import attend, attention_inputs, finish_block

from .layout import DeepWriter, Prompt, fill_slots
from .memory import MemoryBudget
from .packing import pack

FEWEST_ROWS = 8  # In a chunk. Each chunk computes the prefix again, which should stay cheap.


class PackedEncoder:
    """Needs a causal text tower. `packing.py` describes the prefix, the rows and their cells."""

    def __init__(self, clip: Clip, prompts: Sequence[Prompt], insert_at: int | None = None) -> None:
        self._clip, self._insert_at = clip, insert_at
        self._packing = pack(prompts, clip.device)

    def __call__(self, vectors: Tensor) -> Tensor:
        """Learned vectors [B, K, W] -> class features [B, C, D], not of unit length."""
        budget = MemoryBudget(self._clip)
        rows, cells = self._packing.tokens.shape
        contexts = max(1, budget.chunk_tokens // (min(rows, FEWEST_ROWS) * cells))
        return torch.cat([self._encode(part, budget) for part in vectors.split(contexts)])

    def _encode(self, vectors: Tensor, budget: MemoryBudget) -> Tensor:
        rows, cells = self._packing.tokens.shape
        row_tokens = len(vectors) * cells
        step = math.ceil(rows / math.ceil(rows * row_tokens / budget.chunk_tokens))
        features = [
            budget.run(
                step * row_tokens, self._encode_rows, vectors, first, min(first + step, rows)
            )
            for first in range(0, rows, step)
        ]
        return torch.cat(features, dim=1).index_select(1, self._packing.order)

    def _encode_rows(self, vectors: Tensor, first: int, stop: int) -> Tensor:
        """-> [B, prompts that end in these rows, D]."""
        text, packing = self._clip.text, self._packing
        shared, cells = len(packing.prefix), packing.tokens.shape[1]
        tokens = torch.cat([packing.prefix, packing.tokens[first:stop].flatten()])
        positions = torch.cat(
            [torch.arange(shared, device=tokens.device), packing.positions[first:stop].flatten()]
        )
        mask = packing.mask[first:stop].repeat(len(vectors), 1, 1, 1)
        ends = packing.ends[packing.ends_before_row[first] : packing.ends_before_row[stop]]
        ends = ends - first * cells + shared

        x = fill_slots(text.embedding(tokens.clamp(min=0)), tokens, vectors)
        x = x + text.positional_embedding[positions]
        write = DeepWriter(tokens, vectors, self._insert_at, len(text.start))
        with self._clip.precision.autocast():
            for index, block in enumerate(text.blocks):
                x = write(index, x)
                if index == self._insert_at:  # The prefix grows, and every cell sees all of it.
                    added = write.inserted()
                    shared, ends, mask = (
                        shared + added,
                        ends + added,
                        F.pad(mask, (added, 0), value=True),
                    )
                attended = _attend(*attention_inputs(block, x), shared=shared, mask=mask)
                if block is text.blocks[-1]:  # Only the end tokens are read from here on.
                    x, attended = x.index_select(1, ends), attended.index_select(1, ends)
                x = finish_block(block, x, attended)
            return text.project(x).float()


def _attend(*queries_keys_values: Tensor, shared: int, mask: Tensor) -> Tensor:
    """Three of [B, P + R T, heads, d], and a mask [B R, 1, T, P + T] -> [B, P + R T, W]."""
    batch, tokens = queries_keys_values[0].shape[:2]
    split = [part.split([shared, tokens - shared], dim=1) for part in queries_keys_values]
    # Copies, as a view would keep the whole projection alive until the backward pass.
    prefix = [part.clone() for part, _ in split]
    queries, keys, values = (part.unflatten(1, (-1, mask.shape[2])) for _, part in split)

    def after_prefix(of_prefix: Tensor, of_rows: Tensor) -> Tensor:
        repeated = of_prefix[:, None].expand(-1, of_rows.shape[1], -1, -1, -1)
        return torch.cat([repeated, of_rows], dim=2).flatten(0, 1)

    rows = attend(
        queries.contiguous().flatten(0, 1),
        after_prefix(prefix[1], keys),
        after_prefix(prefix[2], values),
        attn_mask=mask,
    )
    return torch.cat([attend(*prefix, is_causal=True), rows.reshape(batch, tokens - shared, -1)], 1)
