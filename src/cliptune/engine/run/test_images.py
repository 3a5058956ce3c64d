"""Which images a run tests on."""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from cliptune.data import DatasetBase, Datum
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import Checkpoint, name_digest, training_signatures


def signatures(dataset: DatasetBase, items: Iterable[Datum]) -> list[str]:
    files = () if dataset.is_benchmark else (Path(datum.impath) for datum in items)
    return training_signatures(files)


def unseen_images(dataset: DatasetBase, split: str, loaded: Sequence[Checkpoint]) -> list[Datum]:
    """The split, less what the loaded prompts were trained on: a folder may have no splits."""
    items = dataset.val if split == "val" else dataset.test
    if not items:
        raise CliptuneError(
            f"{dataset.name} has no validation images. Leave TEST.SPLIT and TEST.FINAL_MODEL at "
            "their defaults."
        )
    seen = {mark for checkpoint in loaded for mark in checkpoint.metadata.get("trained_on", ())}
    if not seen:
        return items
    names = {mark.partition(" ")[0] for mark in seen}
    unseen = [
        datum
        for datum in items
        if name_digest(Path(datum.impath)) not in names
        or seen.isdisjoint(signatures(dataset, [datum]))
    ]
    if not unseen:
        raise CliptuneError("The prompt was trained on every one of these images. Test on others.")
    if len(unseen) < len(items):
        dataset.note(
            f"Not tested, as the prompt was trained on them: {len(items) - len(unseen):,}."
        )
    return unseen


def seeded_subset(items: list[Datum], most: int, seed: int) -> list[Datum]:
    if not 0 < most < len(items):
        return items
    return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), most))]
