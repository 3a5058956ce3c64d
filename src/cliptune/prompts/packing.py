"""Lays prompts out so that no token is computed twice and almost none is padding.

In a causal transformer a token's state depends only on the tokens before it. So the beginning that
all prompts share is stored once, as the prefix. The remainders are packed into rows of one length,
each row a small trie: prompts that begin alike share those cells too. A mask lets each cell see
the prefix and its own ancestors.

    prefix   <start> a photo of a
    row 0    ant . <end> sea lion . <end> snake . <end>       "sea snake" reuses "sea"
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from .layout import Prompt

# Longer rows waste fewer cells at their ends, but attention within a row is quadratic.
SHORTEST_ROW = 32
PROMPTS_PER_ROW = 8
OPEN_ROWS = 4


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
    capacity = max(SHORTEST_ROW, max(lengths), PROMPTS_PER_ROW * sum(lengths) // len(lengths))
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
