"""The helpers that a trainer in CoOp's style imports from Dassl."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from cliptune.backbone.archive import read_archive


def compute_accuracy(logits: Tensor, labels: Tensor, topk: Sequence[int] = (1,)) -> list[Tensor]:
    """[B, C] and [B] -> the top-k accuracies in percent."""
    hits = logits.topk(max(topk)).indices == labels[:, None]
    return [100 * hits[:, :k].sum() / len(labels) for k in topk]


def load_checkpoint(path: str | Path) -> dict[str, Any]:
    """The stored dictionary, with no code from the file run."""
    return read_archive(Path(path))
