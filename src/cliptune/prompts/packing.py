"""Lays prompts out so that no token is computed twice and almost none is padding.

In a causal transformer a token's state depends only on the tokens before it. So the beginning that
all prompts share is stored once, as the prefix. The remainders are packed into rows of one length,
each row a small trie: prompts that begin alike share those cells too. A mask lets each cell see
the prefix and its own ancestors.

    prefix   <start> a photo of a
    row 0    ant . <end> sea lion . <end> snake . <end>       "sea snake" reuses "sea"
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip
from cliptune.backbone.blocks import attend, attention_inputs, finish_block

from .layout import DeepWriter, Prompt, fill_slots
from .memory import MemoryBudget

# Longer rows waste fewer cells at their ends, but attention within a row is quadratic.
MIN_ROW_LENGTH = 32
PROMPTS_PER_ROW = 8
OPEN_ROWS = 4

MIN_ROWS = 8  # In a chunk. Each chunk computes the prefix again, which should stay cheap.


@dataclass(frozen=True)
class Packing:
    """P prefix tokens and R rows of T cells, for C prompts."""

    prefix: Tensor  # [P]
    tokens: Tensor  # [R, T]
    positions: Tensor  # [R, T] where each cell stands in its prompts
    mask: Tensor  # [R, 1, T, P + T] what each cell attends to
    ends: Tensor  # [C] the cell of each end token, counted through all rows, ascending
    ends_before_row: list[int]  # [R + 1]
    order: Tensor  # [C] where in `ends` each prompt is


class _Row:
    def __init__(self) -> None:
        self.cells: dict[Prompt, int] = {}  # By the tokens that lead to the cell, and its own.

    def cells_needed(self, tail: Prompt) -> int:
        return sum(tail[:length] not in self.cells for length in range(1, len(tail) + 1))

    def add(self, tail: Prompt) -> int:
        """Returns the cell of the tail's last token."""
        for length in range(1, len(tail) + 1):
            self.cells.setdefault(tail[:length], len(self.cells))
        return self.cells[tail]


def pack(prompts: Sequence[Prompt], device: torch.device) -> Packing:
    shared = _shared_length(prompts)
    tails = [prompt[shared:] for prompt in prompts]
    rows, end_cells = _fill_rows(tails)
    length = max(len(row.cells) for row in rows)

    tokens = np.zeros((len(rows), length), np.int64)
    positions = np.zeros_like(tokens)
    mask = np.zeros((len(rows), length, shared + length), bool)
    mask[:, :, :shared] = True
    for number, row in enumerate(rows):
        for path, cell in row.cells.items():
            tokens[number, cell] = path[-1]
            positions[number, cell] = shared + len(path) - 1
            if len(path) > 1:
                mask[number, cell] = mask[number, row.cells[path[:-1]]]
            mask[number, cell, shared + cell] = True

    ends = np.array([end_cells[tail][0] * length + end_cells[tail][1] for tail in tails])
    ascending, order = np.unique(ends, return_inverse=True)
    return Packing(
        prefix=torch.tensor(prompts[0][:shared], device=device),
        tokens=torch.tensor(tokens, device=device),
        positions=torch.tensor(positions, device=device),
        mask=torch.tensor(mask[:, None], device=device),
        ends=torch.tensor(ascending, device=device),
        ends_before_row=np.searchsorted(ascending, np.arange(len(rows) + 1) * length).tolist(),
        order=torch.tensor(order, device=device),
    )


def _shared_length(prompts: Sequence[Prompt]) -> int:
    """How many tokens all prompts begin with. The end token always stays in a row."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def _fill_rows(tails: list[Prompt]) -> tuple[list[_Row], dict[Prompt, tuple[int, int]]]:
    """The rows, and for each tail the row and the cell where it ends."""
    lengths = [len(tail) for tail in tails]
    capacity = max(MIN_ROW_LENGTH, max(lengths), PROMPTS_PER_ROW * sum(lengths) // len(lengths))
    rows: list[_Row] = []
    end_cells = {}
    for tail in sorted(set(tails)):  # Sorted, so that tails that begin alike meet in one row.
        fitting = [
            (needed, number)
            for number in range(max(0, len(rows) - OPEN_ROWS), len(rows))
            if len(rows[number].cells) + (needed := rows[number].cells_needed(tail)) <= capacity
        ]
        if not fitting:
            rows.append(_Row())
        _, number = min(fitting, default=(0, len(rows) - 1))
        end_cells[tail] = number, rows[number].add(tail)
    return rows, end_cells


class PackedEncoder:
    """The plain encoder's values and gradients from a fraction of the tokens. Causal only."""

    def __init__(self, clip: Clip, prompts: Sequence[Prompt], insert_at: int | None = None) -> None:
        self._clip, self._insert_at = clip, insert_at
        self._packing = pack(prompts, clip.device)

    def __call__(self, vectors: Tensor) -> Tensor:
        """Learned vectors [B, K, W] -> class features [B, C, D], not of unit length."""
        budget = MemoryBudget(self._clip)
        rows, cells = self._packing.tokens.shape
        contexts = max(1, budget.chunk_tokens // (min(rows, MIN_ROWS) * cells))
        return torch.cat([self._encode(part, budget) for part in vectors.split(contexts)])

    def _encode(self, vectors: Tensor, budget: MemoryBudget) -> Tensor:
        rows, cells = self._packing.tokens.shape
        row_tokens = len(vectors) * cells
        step = math.ceil(rows / math.ceil(rows * row_tokens / budget.chunk_tokens))
        stretches = [(first, min(first + step, rows)) for first in range(0, rows, step)]
        encode = partial(budget.run, step * row_tokens, self._encode_rows, vectors)
        features = [encode(first, stop) for first, stop in stretches]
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
                    shared, ends = shared + added, ends + added
                    mask = F.pad(mask, (added, 0), value=True)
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
