"""Classifies any number of pictures a stretch at a time, with the other processes if any."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cliptune import ranks
from cliptune.data import UnreadableImage
from cliptune.features.loop import batches

from .fast.cascade import Cascade
from .model.base import Model
from .prediction import Prediction

# Processes wait for each other after each stretch, and only then are its answers written.
STRETCH_ALONE, STRETCH_OF_A_PROCESS = 4096, 256

Outcome = tuple[Path, Prediction] | UnreadableImage


def classify_all(model: Model | Cascade, paths: Collection[Path]) -> Iterator[Outcome]:
    """In order. Every process calls it, and the first gives the paths and gets the answers."""
    if ranks.world_size() == 1:
        for stretch in batches(paths, len(paths) if model.sees_other_pictures else STRETCH_ALONE):
            yield from _classify(model, stretch)
        return
    stretches = batches(paths, STRETCH_OF_A_PROCESS * ranks.world_size())
    while stretch := ranks.on_first(lambda: next(stretches, [])):
        parts = ranks.all_gather(list(_classify(model, ranks.shard(stretch))))
        if ranks.rank() == 0:
            yield from (outcome for part in parts for outcome in part)


def _classify(model: Model | Cascade, paths: Sequence[Path]) -> Iterator[Outcome]:
    for one in model.predict(paths):
        yield one if isinstance(one, UnreadableImage) else (paths[one[0]], one[1])
