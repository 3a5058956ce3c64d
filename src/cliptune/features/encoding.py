"""The way of a picture: looked up in the store, decoded on a miss, encoded, and stored."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cliptune import ranks
from cliptune.data import UnreadableImage
from cliptune.errors import CliptuneError, is_out_of_memory
from cliptune.progress import progress_bar

from .encoders import Encoder, Source
from .loop import BATCH_SIZE, WORKERS, Batch, read_batches
from .store import FeatureStore, key_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoded:
    """The features of the N pictures that could be read."""

    positions: list[int]  # In the list that was given.
    features: dict[str, Tensor]  # [N, ...] by name; empty if N is 0.
    unreadable: dict[int, UnreadableImage]

    def to(self, device: torch.device | str) -> "Encoded":
        moved = {name: values.to(device) for name, values in self.features.items()}
        return Encoded(self.positions, moved, self.unreadable)


def encode(
    pictures: Sequence[Any],
    encoders: Sequence[Encoder],
    store: FeatureStore | None = None,
    *,
    source_of: Callable[[Any], Source] | None = None,
    size: int = BATCH_SIZE,
    workers: int = WORKERS,
    among_ranks: bool = False,
) -> Iterator[Encoded]:
    """A batch at a time, in order. `among_ranks`, they take batches in turn, and each gets all."""
    turns, rank = (ranks.world_size(), ranks.rank()) if among_ranks else (1, 0)
    mine = [at for at in range(len(pictures)) if at // size % turns == rank]
    stores = {one: store if store and one.matches_fingerprint() else None for one in encoders}

    def load(at: int) -> dict[Encoder, Pending]:
        source = (source_of or encoders[0].source_of)(pictures[at])
        pending = {encoder: prepare(source, encoder, stores[encoder]) for encoder in encoders}
        source.release()
        return pending

    # If the encoder has every core, a decoder that takes one leaves the others waiting for it.
    is_core_free = torch.get_num_threads() < (os.cpu_count() or 1)
    read = read_batches(mine, load, size, workers, is_core_free or encoders[0].device.type != "cpu")
    for _ in range(math.ceil(len(pictures) / (size * turns))):
        ready, unreadable = next(read, Batch({}, {}))
        features: dict[str, Tensor] = {}
        for encoder in encoders if ready else ():
            batch = [pending[encoder] for pending in ready.values()]
            features |= compute(batch, encoder)
            keep(batch, encoder, stores[encoder])
        errors = {mine[at]: error for at, error in unreadable.items()}
        encoded = Encoded([mine[at] for at in ready], features, errors)
        if turns == 1:
            yield encoded
        else:
            yield from (one.to(encoders[0].device) for one in ranks.all_gather(encoded.to("cpu")))


def gather(batches: Iterable[Encoded], total: int) -> Encoded:
    """All of `encode`'s batches as one, with a progress bar."""
    parts = []
    with progress_bar(total=total, desc="encoding", unit="image") as bar:
        for part in batches:
            parts.append(part)
            bar.update(len(part.positions) + len(part.unreadable))
    unreadable = {at: error for part in parts for at, error in part.unreadable.items()}
    if not (read := [part.features for part in parts if part.positions]):
        raise next(iter(unreadable.values()), CliptuneError("There are no images to encode."))
    features = {name: torch.cat([part[name] for part in read]) for name in read[0]}
    return Encoded([at for part in parts for at in part.positions], features, unreadable)


@dataclass
class Pending:
    """One picture on its way through one encoder."""

    source: Source
    keys: dict[str, str] = field(default_factory=dict)  # In the store, by the feature's name.
    features: dict[str, Tensor] = field(default_factory=dict)
    inputs: Any = None  # None as long as the features are the store's.


def look_up(source: Source, encoder: Encoder, store: FeatureStore | None, *tags: str) -> Pending:
    """With what the store has, which may be fewer views than the encoder makes."""
    pending = Pending(source)
    for name in encoder.names if store else ():
        pending.keys[name] = key = key_of(encoder.fingerprint, name, source.digest, *tags)
        if store and (rows := store.get(key)) is not None:
            pending.features[name] = torch.from_numpy(
                rows[: encoder.views] if encoder.views else rows[0]
            )
    return pending


def is_stored(picture: Any, encoders: Sequence[Encoder], store: FeatureStore | None) -> bool:
    """Whether `encode` would find all its features."""
    try:
        source = encoders[0].source_of(picture)
        return all(_is_complete(look_up(source, one, store), one) for one in encoders)
    except UnreadableImage:
        return False


def prepare(source: Source, encoder: Encoder, store: FeatureStore | None) -> Pending:
    """The part of the work that a worker thread can do ahead of the encoder."""
    pending = look_up(source, encoder, store)
    if not _is_complete(pending, encoder):
        pending.inputs = encoder.preprocess(source.image)
    return pending


@torch.no_grad()
def compute(batch: Sequence[Pending], encoder: Encoder) -> dict[str, Tensor]:
    """The batch's features, on the encoder's device."""
    found = [pending for pending in batch if pending.inputs is None]
    are_valid = not found or encoder.matches_fingerprint()  # It may have been edited since.
    for pending in found:
        if not (are_valid and _is_complete(pending, encoder)):
            pending.inputs = encoder.preprocess(pending.source.image)
    missing = [pending for pending in batch if pending.inputs is not None]
    encoder.hits += len(batch) - len(missing)
    while part := missing[: encoder.max_batch]:
        try:
            computed = encoder([pending.inputs for pending in part])
        except (MemoryError, RuntimeError) as error:
            if len(part) == 1 or not is_out_of_memory(error):
                raise
            encoder.max_batch = len(part) // 2
            logger.info("Out of memory, so going on with batches of %d.", encoder.max_batch)
            continue
        for at, pending in enumerate(part):
            pending.features = {name: values[at] for name, values in computed.items()}
        del missing[: len(part)]
    return {
        name: torch.stack([pending.features[name].to(encoder.device) for pending in batch])
        for name in encoder.names
    }


def keep(batch: Sequence[Pending], encoder: Encoder, store: FeatureStore | None) -> None:
    """Adds what was computed to the store. It waits for a GPU, so call it last."""
    if store is None:
        return
    computed = [one for one in batch if one.inputs is not None and not one.source.is_stale]
    if computed and encoder.matches_fingerprint(every_value=True):
        for pending in computed:
            for name, key in pending.keys.items():
                values = pending.features[name].cpu().numpy()
                store.put(key, values if encoder.views else values[None])


def _is_complete(pending: Pending, encoder: Encoder) -> bool:
    whole = [one for one in pending.features.values() if encoder.views in (None, len(one))]
    return len(whole) == len(encoder.names)
