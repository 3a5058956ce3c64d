"""The logits of an evaluation in progress, so that a killed one can go on where it stopped.

Each process appends fixed-size, checksummed records to a file of its own. Whatever a crash leaves
half written is not read, and so is computed again. The number of processes may change in between.
"""

import os
import shutil
import struct
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cliptune.files import write_failure

SECONDS_BETWEEN_SYNCS = 5
_CHECKSUM, _INDEX = struct.Struct("<I"), struct.Struct("<q")
_SUFFIX = ".logits-v1"


class Journal:
    def __init__(self, folder: Path, classes: int) -> None:
        self._folder = folder
        self._classes = classes
        self._record_size = _CHECKSUM.size + _INDEX.size + 4 * classes
        self._own_file = folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        self._synced = time.monotonic()

    def append(self, indices: Sequence[int], logits: np.ndarray) -> None:
        """Store the logits [B, C] of B items."""
        rows = zip(indices, logits.astype("<f4"), strict=True)
        bodies = [_INDEX.pack(index) + row.tobytes() for index, row in rows]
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
        found = {}
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with path.open("rb") as file:
                while len(record := file.read(self._record_size)) == self._record_size:
                    body = record[_CHECKSUM.size :]
                    if _CHECKSUM.unpack_from(record)[0] == zlib.crc32(body):
                        found[_INDEX.unpack_from(body)[0]] = path, file.tell() - self._record_size
        return found

    def records(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each item's index and logits [C], in order."""
        for index, (path, offset) in sorted(self.places().items()):
            start = offset + _CHECKSUM.size + _INDEX.size
            yield index, np.fromfile(path, "<f4", self._classes, offset=start)

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
