"""The logits of an evaluation in progress, so that a killed one can go on where it stopped.

Each process appends fixed-size, checksummed records to a file of its own. Whatever a crash leaves
half written is not read, and so is computed again. The number of processes may change in between.
"""

import hashlib
import logging
import os
import random
import struct
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cliptune import ranks
from cliptune.data import Datum
from cliptune.engine.run.folder import JOURNAL_FILES, OLD_JOURNAL_FILES, remove_files
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.files import write_failure
from cliptune.heads.head import checked
from cliptune.progress import progress_bar

from .scoring import Scorer, Skipped

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SYNCS = 5
_CHECKSUM, _KEY = struct.Struct("<I"), struct.Struct("<q")


class Journal:
    """`marks` tell the items apart, so a record outlives a change to the others in the list."""

    def __init__(self, folder: Path, classes: int, marks: Sequence[str]) -> None:
        self._folder = folder
        self._classes = classes
        self._keys = list(_keys(marks))
        self._record_size = _CHECKSUM.size + _KEY.size + 4 * classes
        self._own_file = folder / f"{uuid.uuid4().hex}.logits-v2"
        self._synced = time.monotonic()

    def append(self, indices: Sequence[int], logits: np.ndarray) -> None:
        """Store the logits [B, C] of B items."""
        rows = zip(indices, logits.astype("<f4"), strict=True)
        bodies = [_KEY.pack(self._keys[index]) + row.tobytes() for index, row in rows]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._own_file.open("ab") as file:
                file.write(b"".join(_CHECKSUM.pack(zlib.crc32(body)) + body for body in bodies))
                if time.monotonic() - self._synced > SECONDS_BETWEEN_SYNCS:
                    file.flush()
                    os.fsync(file.fileno())
                    self._synced = time.monotonic()
        except OSError as error:
            raise write_failure(self._own_file, error) from error

    def places(self) -> dict[int, tuple[Path, int]]:
        """The file and offset of each item's record."""
        found, by_key = {}, {key: index for index, key in enumerate(self._keys)}
        for path in self._folder.glob(JOURNAL_FILES):
            by_index = path.match(OLD_JOURNAL_FILES)
            with path.open("rb") as file:
                while len(record := file.read(self._record_size)) == self._record_size:
                    body = record[_CHECKSUM.size :]
                    (key,) = _KEY.unpack_from(body)
                    index = key if by_index else by_key.get(key)
                    if index is not None and _CHECKSUM.unpack_from(record)[0] == zlib.crc32(body):
                        found[index] = path, file.tell() - self._record_size
        return found

    def records(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each item's index and logits [C], in order."""
        for index, (path, offset) in sorted(self.places().items()):
            start = offset + _CHECKSUM.size + _KEY.size
            yield index, np.fromfile(path, "<f4", self._classes, offset=start)

    def delete(self) -> None:
        remove_files(self._folder, JOURNAL_FILES)


def _keys(marks: Sequence[str]) -> Iterator[int]:
    repeats: Counter[str] = Counter()
    for mark in marks:
        repeats[mark] += 1
        yield _KEY.unpack_from(hashlib.sha256(ascii((mark, repeats[mark])).encode()).digest())[0]


def _order(setup: Setup, count: int, done: set[int]) -> Sequence[int]:
    """The items that this process scores.

    Independent images are dealt out. A stream or a whole set goes through every process, since
    they share only the encoding, and resumes by going through its cached features again.
    """
    if setup.evaluation == "independent":
        return ranks.shard([index for index in range(count) if index not in done])
    return stream_order(count, setup.cfg.SEED) if setup.evaluation == "stream" else range(count)


def stream_order(count: int, seed: int) -> list[int]:
    """A test list is sorted by class, which no real stream is."""
    return random.Random(seed).sample(range(count), count)


def score_remaining(
    setup: Setup, score: Scorer, items: Sequence[Datum], journal: Journal
) -> tuple[int, list[str]]:
    """Fill the journal. Returns how many items it held already, and the names of those skipped."""
    independent = setup.evaluation == "independent"
    if not independent:
        ranks.on_first(journal.delete)
    done = ranks.on_first(lambda: set(journal.places()))
    if done:
        logger.info("Resuming: %d of %d images are done.", len(done), len(items))
    mine = _order(setup, len(items), done)
    skipped, stored = [], 0
    with progress_bar(total=len(mine), desc="testing", unit="image") as bar, setup.seeded():
        for outcome in score([items[index] for index in mine]):
            if isinstance(outcome, Skipped):
                logger.warning("Skipping %s: %s", outcome.name, outcome.reason)
                skipped.append(outcome.name)
                continue
            indices = [mine[position] for position in outcome.positions]
            names = [items[index].impath for index in indices]
            logits = checked(outcome.logits, names, ", and give another --output-dir")
            if independent or ranks.rank() == 0:
                journal.append(indices, _with_views_used(setup, logits.numpy()))
                stored += len(indices)
            bar.update(len(indices))
    expected = len(done) + sum(ranks.all_gather(stored))
    if (found := ranks.on_first(lambda: len(journal.places()))) < expected:
        raise CliptuneError(
            f"Only {found} of {expected} predictions are in the run folder. Give the command "
            "again; on several machines, with --output-dir on a file system that they share."
        )
    of_all_ranks = (name for of_rank in ranks.all_gather(skipped) for name in of_rank)
    return len(done), list(dict.fromkeys(of_all_ranks))


def _with_views_used(setup: Setup, logits: np.ndarray) -> np.ndarray:
    """An approximate run's journal has one more column."""
    if not setup.approximation:
        return logits
    used = setup.approximation.take_views_used(len(logits))
    return np.column_stack([logits, used or np.full(len(logits), np.nan)])
