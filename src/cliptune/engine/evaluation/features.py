"""The features of a list of images: batched, cached, and shared out among the processes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cliptune import ranks
from cliptune.adaptation import Views
from cliptune.adaptation.view_features import ImageEncoder, ViewEncoder
from cliptune.data import Datum
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.progress import progress_bar

from .scoring import Batch, Skipped, read_batches


@dataclass(frozen=True)
class Examples:
    """The N images of a list that could be read."""

    views: Views  # [N, views, D]
    labels: Tensor  # [N]
    positions: list[int]  # In the list.
    skipped: list[Skipped]


def feature_batches(
    setup: Setup,
    items: Sequence[Datum],
    encoder: ViewEncoder,
    learned: ImageEncoder | None,
    size: int,
) -> Iterator[Batch]:
    """Each image's [views, D], in order, on every process. They take the batches in turn."""
    world_size = ranks.world_size()
    mine = [at for at in range(len(items)) if at // size % world_size == ranks.rank()]
    read = read_batches(setup, [items[at] for at in mine], encoder.prepare, size)
    for _ in range(math.ceil(len(items) / (size * world_size))):
        skipped, ready = next(read, ([], {}))
        features = torch.empty(0)
        if prepared := list(ready.values()):
            features = encoder.encode(prepared, learned).raw_features.cpu()
            encoder.store(prepared)
        encoded = skipped, [mine[at] for at in ready], features
        for skipped, positions, features in ranks.all_gather(encoded):
            yield skipped, dict(zip(positions, features.to(setup.device), strict=True))


def gather_examples(items: Sequence[Datum], batches: Iterator[Batch]) -> Examples:
    skipped: list[Skipped] = []
    features: dict[int, Tensor] = {}
    with progress_bar(total=len(items), desc="encoding", unit="image") as bar:
        for left_out, encoded in batches:
            skipped += left_out
            features |= encoded
            bar.update(len(left_out) + len(encoded))
    if not features:
        raise CliptuneError(skipped[0].reason if skipped else "There are no images to encode.")
    views = Views(torch.stack(list(features.values())))
    labels = torch.tensor([items[at].label for at in features], device=views.raw_features.device)
    return Examples(views, labels, list(features), skipped)
