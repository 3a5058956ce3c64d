"""Reads images ahead of the encoder, and puts them through it a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliptune.adaptation.view_features import PreparedImage
from cliptune.data import Datum, UnreadableImage
from cliptune.engine.run.identity import relative_path
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.features.loop import batches, prefetch


@dataclass(frozen=True)
class Scored:
    positions: Sequence[int]  # In the list of items that was given.
    logits: Tensor  # [B, C]
    features: Tensor | None = None  # [B, D] of the centre views, where the method shows them.


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


Scorer = Callable[[Sequence[Datum]], Iterator[Scored | Skipped]]
Prepare = Callable[[Image.Image], Any]
Batch = tuple[list[Skipped], dict[int, Any]]  # And what was prepared, by its position.


def read_batches(
    setup: Setup, items: Sequence[Datum], prepare: Prepare, size: int
) -> Iterator[Batch]:
    def load(datum: Datum) -> Any:
        try:
            return prepare(setup.dataset.read(datum))
        except UnreadableImage as error:
            return skip(setup, datum, error)

    loaded = prefetch(load, items, setup.cfg.DATALOADER.NUM_WORKERS, size)
    for batch in batches(enumerate(loaded), size):
        skipped = [outcome for _, outcome in batch if isinstance(outcome, Skipped)]
        yield skipped, {at: outcome for at, outcome in batch if not isinstance(outcome, Skipped)}


def score_batches(
    read: Iterator[Batch], infer: Callable[[Sequence[Any]], Tensor]
) -> Iterator[Scored | Skipped]:
    for skipped, ready in read:
        yield from skipped
        if ready:
            with torch.no_grad():
                logits = infer(list(ready.values()))
            yield Scored(list(ready), logits, _centre_features(list(ready.values())))


def _centre_features(prepared: list[Any]) -> Tensor | None:
    """A stream's items are features already, and `ViewEncoder.encode` leaves them in its own."""
    views: list[Any] = [one.features if isinstance(one, PreparedImage) else one for one in prepared]
    if all(isinstance(one, Tensor) and one.dim() == 2 for one in views):
        return torch.stack([one[0].to(views[0].device) for one in views])
    return None


def skip(setup: Setup, datum: Datum, error: UnreadableImage) -> Skipped:
    if not setup.cfg.DATASET.SKIP_UNREADABLE:
        raise with_skipping_advice(error) from error
    return Skipped(relative_path(setup.dataset, datum), str(error))


def with_skipping_advice(error: UnreadableImage) -> CliptuneError:
    return CliptuneError(f"{error} To leave such files out, add: DATASET.SKIP_UNREADABLE True")


def checked(logits: Tensor, names: Sequence[str], advice: str = "") -> Tensor:
    """Brings logits [B, C] to the CPU. For a GPU, this is where each batch is waited for."""
    logits = logits.detach().float().cpu()
    for name, row in zip(names, logits, strict=True):
        if not row.softmax(0).isfinite().all():
            raise CliptuneError(
                f"The loss or the logits for {name} are not finite. Lower the trainer's LR, "
                f"or set its PREC to fp32{advice}."
            )
    return logits
