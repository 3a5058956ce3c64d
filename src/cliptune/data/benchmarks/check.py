"""Compares a dataset's lists with what is on the disk."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cliptune.data.base import DatasetBase, Datum
from cliptune.data.decoding.images import UnreadableImage
from cliptune.data.folders.listing import named_images
from cliptune.progress import progress_bar

READERS = 4
IMAGES_IN_FLIGHT = 256


@dataclass(frozen=True)
class Findings:
    """`unreadable` holds messages, each naming its file. `extra` images are in no split."""

    listed: int
    missing: list[str]
    unreadable: list[str]
    extra: list[str]


def check(dataset: DatasetBase, decode: bool = True) -> Findings:
    listed = {datum.impath: datum for datum in dataset.inventory()}
    present = {path: listed[path] for path in filter(os.path.exists, listed)}
    on_disk = named_images(dataset.folder) if dataset.folder else ()
    return Findings(
        listed=len(listed),
        missing=[path for path in listed if path not in present],
        unreadable=_decode_all(dataset, list(present.values())) if decode else [],
        extra=[path for path in on_disk if path not in listed],
    )


def _decode_all(dataset: DatasetBase, data: list[Datum]) -> list[str]:
    def problem(datum: Datum) -> str:
        try:
            dataset.read(datum)
        except UnreadableImage as error:
            return str(error)
        return ""

    problems: list[str] = []
    with ThreadPoolExecutor(READERS) as pool, progress_bar(total=len(data), unit="image") as bar:
        # In batches, as the pool would queue all of ImageNet at once, and finish it after Ctrl-C.
        for start in range(0, len(data), IMAGES_IN_FLIGHT):
            batch = data[start : start + IMAGES_IN_FLIGHT]
            problems += filter(None, pool.map(problem, batch))
            bar.update(len(batch))
    return problems
