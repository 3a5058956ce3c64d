"""A dataset's images in the one loop over pictures, and what scoring them gives."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliptune.adaptation.view_features import ViewEncoder, Views
from cliptune.data import DatasetBase, Datum, UnreadableImage
from cliptune.data.viewing import Viewed, Viewing
from cliptune.engine.run.identity import relative_path
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.features import loop
from cliptune.features.encoders import EMBEDDING, Encoder, Source
from cliptune.features.encoding import Encoded, Pending, encode


@dataclass(frozen=True)
class Scored:
    """What a method's `score` yields: the logits of some of the items."""

    positions: Sequence[int]  # In the list of items that was given.
    logits: Tensor  # [B, C]
    features: Tensor | None = None  # [B, D] of the centre views, where the method shows them.


@dataclass(frozen=True)
class Skipped:
    """What `score` yields for an item that is left out."""

    name: str
    reason: str


@dataclass(frozen=True)
class Examples:
    """The N images of a list that could be read."""

    views: Views  # [N, views, D]
    labels: Tensor  # [N]
    positions: list[int]  # In the list.
    skipped: list[Skipped]


Scorer = Callable[[Sequence[Datum]], Iterator[Scored | Skipped]]
Batch = tuple[list[Skipped], dict[int, Any]]  # And what was prepared, by its position.


def read_batches(
    setup: Setup, items: Sequence[Datum], prepare: Callable[[Image.Image], Any], size: int
) -> Iterator[Batch]:
    read, workers = partial(_read, setup), setup.cfg.DATALOADER.NUM_WORKERS
    for batch in loop.read_batches(items, lambda datum: prepare(read(datum)), size, workers):
        yield skip_all(setup, items, batch.unreadable), batch.ready


def encode_items(
    setup: Setup,
    items: Sequence[Datum],
    encoder: ViewEncoder,
    *others: Encoder,
    among_ranks: bool = True,
    size: int = 0,
) -> Iterator[Encoded]:
    """Without SKIP_UNREADABLE, it stops at the first batch with an image that cannot be read."""
    loader = setup.cfg.DATALOADER
    for batch in encode(
        items,
        [encoder, *others],
        encoder.store,
        source_of=partial(_source, setup, encoder),
        size=size or max(1, loader.TEST.BATCH_SIZE // (encoder.views or 1)),
        workers=loader.NUM_WORKERS,
        among_ranks=among_ranks,
    ):
        skip_all(setup, items, batch.unreadable)
        yield batch


def _source(setup: Setup, encoder: ViewEncoder, datum: Datum) -> Source:
    """Random views are drawn from the pixels, so they are stored by those and not by the file."""
    dataset, picture = setup.dataset, _as_stored(setup, datum) or getattr(datum, "picture", None)
    if encoder.views == 1 and picture is not None:
        return encoder.source_of(picture)
    if encoder.views == 1 and getattr(dataset.read, "__func__", None) is DatasetBase.read:
        return Source.of_file(Path(datum.impath), not dataset.is_benchmark, scale=dataset.scale)
    return Source(partial(_read, setup, datum))


def _read(setup: Setup, datum: Datum) -> Image.Image:
    picture = _as_stored(setup, datum)
    return Source.of(picture).image if picture else setup.dataset.read(datum)


def _as_stored(setup: Setup, datum: Datum) -> Viewed | None:
    """A run of somebody's own classifier looks at a picture as that classifier does."""
    stored = [one.metadata for one in setup.started_from if "classifier" in one.metadata]
    if not stored or getattr(setup.dataset.read, "__func__", None) is not DatasetBase.read:
        return None
    return Viewed(datum.impath, Viewing.recorded(stored[0]))


def score_batches(
    read: Iterable[Batch], infer: Callable[[Sequence[Any]], Tensor]
) -> Iterator[Scored | Skipped]:
    for skipped, ready in read:
        yield from skipped
        if prepared := list(ready.values()):
            with torch.no_grad():
                logits = infer(prepared)
            yield Scored(list(ready), logits, _centre_features(prepared, logits.device))


def _centre_features(prepared: list[Any], device: torch.device) -> Tensor | None:
    """`ViewEncoder.encode` leaves each image's features with it."""
    if all(isinstance(one, Pending) and one.features for one in prepared):
        return torch.stack([one.features[EMBEDDING][0].to(device) for one in prepared])
    return None


def score_features(
    setup: Setup,
    items: Sequence[Datum],
    batches: Iterable[Encoded],
    classify: Callable[[Tensor], Tensor],
) -> Iterator[Scored | Skipped]:
    """`classify` takes the features [B, views, D]."""
    for batch in batches:
        yield from skip_all(setup, items, batch.unreadable)
        if batch.positions:
            with torch.no_grad():
                logits = classify(features := batch.features[EMBEDDING])
            yield Scored(batch.positions, logits, features[:, 0])


def skip_all(
    setup: Setup, items: Sequence[Datum], unreadable: Mapping[int, UnreadableImage]
) -> list[Skipped]:
    return [skip(setup, items[at], error) for at, error in unreadable.items()]


def skip(setup: Setup, datum: Datum, error: UnreadableImage) -> Skipped:
    if not setup.cfg.DATASET.SKIP_UNREADABLE:
        raise with_skipping_advice(error) from error
    return Skipped(relative_path(setup.dataset, datum), str(error))


def with_skipping_advice(error: UnreadableImage) -> CliptuneError:
    return CliptuneError(f"{error} To leave such files out, add: DATASET.SKIP_UNREADABLE True")
