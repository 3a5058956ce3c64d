"""Features on disk: one checksummed file an image or text, the least recently used dropped first.

Entries appear by rename and are never changed, so processes share the folder without locks.
Each notes in a ledger how much it is about to write, so that none has to count the entries first.
"""

import hashlib
import io
import logging
import math
import os
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from cliptune.errors import CliptuneError
from cliptune.files import cache_dir, write_atomically

logger = logging.getLogger(__name__)

CACHE_FORMAT = 1
LIMIT_GB = 20.0
FREE_SPACE_KEPT = 2**30  # A full disk should never be the cache's doing.
SHARE_KEPT, MAX_RESERVATION = 0.9, 0.02  # Of the limit: after making room; by a process at once.
BLOCK = 4096  # A file takes whole blocks of a disk.
# The CRC-32 of the key and the rest; the number of rows, or 0 before an array with its shape.
_HEADER = struct.Struct("<II")


def default_folder() -> Path:
    return cache_dir() / "features"


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class FeatureStore:
    def __init__(self, limit_bytes: float, folder: Path | None = None) -> None:
        self.folder = folder or default_folder()
        self._limit = limit_bytes
        self._ledger = self.folder / "reserved"
        self._room = self._reserved = 0
        self._writable = True

    def get(self, key: str) -> np.ndarray | None:
        """The stored [N, ...] array, or None if there is none or it is damaged."""
        path = self._path(key)
        try:
            content = path.read_bytes()
            checksum, rows = _HEADER.unpack_from(content)
        except (OSError, struct.error):
            return None
        values = content[_HEADER.size :]
        if checksum != _checksum(key, rows, values):
            return None
        with suppress(OSError):  # Evicted since, or on a read-only disk.
            os.utime(path)
        if not rows:
            return np.load(io.BytesIO(values), allow_pickle=False)
        return np.frombuffer(values, "<f4").reshape(rows, -1).copy()

    def put(self, key: str, features: np.ndarray) -> None:
        rows, values = len(features), features.astype("<f4").tobytes()
        if features.ndim > 2:
            np.save(described := io.BytesIO(), features.astype("<f4"))
            rows, values = 0, described.getvalue()
        content = _HEADER.pack(_checksum(key, rows, values), rows) + values
        if not self._writable or (size := _on_disk(len(content))) > self._limit:
            return
        try:
            if self._room < size:
                self._reserve(max(size, int(min(self._reserved, MAX_RESERVATION * self._limit))))
            write_atomically(self._path(key), content, durable=False)
            self._room -= size
        except (OSError, CliptuneError) as error:
            self._writable = False
            logger.warning("Going on without adding to the feature cache: %s", error)

    def entries(self) -> Iterator[tuple[float, int, Path]]:
        """When each file was last used, the space that it takes, and its path."""
        for part in self.folder.glob("v*/*/"):
            for path in part.iterdir():
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield status.st_mtime, _on_disk(status.st_size), path

    def shrink_to(self, size: float) -> None:
        """There may be millions of entries, so it keeps only two numbers of each."""
        found = np.fromiter((entry[:2] for entry in self.entries()), np.dtype((float, 2)))
        times, sizes = found[found[:, 0].argsort()].T
        if (total := sizes.sum()) > size:
            newest_to_go = times[np.searchsorted(sizes.cumsum(), total - max(size, 0))]
            for time, entry_size, path in self.entries():
                if time < newest_to_go or (time == newest_to_go and total > size):
                    path.unlink(missing_ok=True)
                    total -= entry_size
        write_atomically(self._ledger, f"{total:.0f}\n", durable=False)

    def _reserve(self, size: int) -> None:
        """Only when the ledger says that the store may be full are its entries counted."""
        reserved = math.inf
        with suppress(OSError, ValueError):
            reserved = sum(map(int, self._ledger.read_bytes().split()))
        if reserved + size > self._limit:
            self.shrink_to(SHARE_KEPT * self._limit - size)
        if shutil.disk_usage(self.folder).free < FREE_SPACE_KEPT + size:
            raise CliptuneError(f"the disk that holds {self.folder} is nearly full.")
        with self._ledger.open("a") as file:
            file.write(f"{size}\n")
        self._room, self._reserved = size, self._reserved + size

    def _path(self, key: str) -> Path:
        return self.folder / f"v{CACHE_FORMAT}" / key[:2] / key


def _on_disk(size: int) -> int:
    return math.ceil(size / BLOCK) * BLOCK


def _checksum(key: str, rows: int, values: bytes) -> int:
    return zlib.crc32(values, zlib.crc32(f"{key} {rows}".encode()))
