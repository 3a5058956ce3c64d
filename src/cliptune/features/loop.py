"""The loop over pictures. Threads read ahead: Pillow decodes and resizes in parallel."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from cliptune.data import UnreadableImage

T = TypeVar("T")
R = TypeVar("R")

BATCH_SIZE, WORKERS = 32, 4


class Batch(NamedTuple):
    """Both are by position in the list."""

    ready: dict[int, Any]
    unreadable: dict[int, UnreadableImage]


def read_batches(
    pictures: Iterable[T],
    load: Callable[[T], Any],
    size: int = BATCH_SIZE,
    workers: int = WORKERS,
    ahead: bool = True,
) -> Iterator[Batch]:
    """What `load` makes of each picture. One that cannot be read stops none of the others.

    With `ahead`, the next batch is read while the caller works on this one.
    """

    def attempt(picture: T) -> Any:
        try:
            return load(picture)
        except UnreadableImage as error:
            return UnreadableImage(str(error))  # Its traceback would keep the pixels alive.

    parts: Iterable[Iterable[T]] = [pictures] if ahead else batches(pictures, size)
    attempts = (one for part in parts for one in prefetch(attempt, part, workers, size))
    for loaded in batches(enumerate(attempts), size):
        unreadable = {at: one for at, one in loaded if isinstance(one, UnreadableImage)}
        yield Batch({at: one for at, one in loaded if at not in unreadable}, unreadable)


def prefetch(work: Callable[[T], R], items: Iterable[T], workers: int, batch: int) -> Iterator[R]:
    """`map(work, items)`, staying a batch ahead of the consumer and no more."""
    workers = min(workers, os.cpu_count() or 1)
    if workers == 0:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > max(batch, workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, of which the last may be shorter."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
