"""Features on disk: one checksummed file an image or text, the least recently used dropped first.

Entries appear by rename and are never changed, so processes share the folder without locks.
"""

import hashlib
import logging
import os
import shutil
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from cliptune.errors import CliptuneError
from cliptune.files import cache_dir, write_atomically

logger = logging.getLogger(__name__)

CACHE_FORMAT = 1
LIMIT_GB = 20.0
FREE_SPACE_KEPT = 2**30  # A full disk should never be the cache's doing.
SLACK = 0.02  # The share of the limit that a process writes between two looks at the folder.
_HEADER = struct.Struct("<II")  # The CRC-32 of the key and the rest; the number of rows.


def default_folder() -> Path:
    return cache_dir() / "features"


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class FeatureStore:
    def __init__(self, limit_bytes: float, folder: Path | None = None) -> None:
        self.folder = folder or default_folder()
        self._limit = limit_bytes
        self._room = 0.0
        self._writable = True

    def get(self, key: str) -> np.ndarray | None:
        """The stored [N, D] array, or None if there is none or it is damaged."""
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
        return np.frombuffer(values, "<f4").reshape(rows, -1).copy()

    def put(self, key: str, features: np.ndarray) -> None:
        values = features.astype("<f4").tobytes()
        content = _HEADER.pack(_checksum(key, len(features), values), len(features)) + values
        if not self._writable or len(content) > self._limit:
            return
        try:
            if self._room < len(content):
                self._make_room(max(len(content), SLACK * self._limit))
            write_atomically(self._path(key), content, durable=False)
            self._room -= len(content)
        except (OSError, CliptuneError) as error:
            self._writable = False
            logger.warning("Going on without adding to the feature cache: %s", error)

    def entries(self) -> list[tuple[float, int, Path]]:
        """When each file was last used, its size and its path; the oldest first."""
        found = []
        for path in self.folder.glob("v*/*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((status.st_mtime, status.st_size, path))
        return sorted(found)

    def shrink_to(self, size: float) -> None:
        entries = self.entries()
        total = sum(entry_size for _, entry_size, _ in entries)
        for _, entry_size, path in entries:
            if total <= size:
                break
            path.unlink(missing_ok=True)
            total -= entry_size

    def _make_room(self, size: float) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.shrink_to(self._limit - size)
        if shutil.disk_usage(self.folder).free < FREE_SPACE_KEPT + size:
            raise CliptuneError(f"the disk that holds {self.folder} is nearly full.")
        self._room = size

    def _path(self, key: str) -> Path:
        return self.folder / f"v{CACHE_FORMAT}" / key[:2] / key


def _checksum(key: str, rows: int, values: bytes) -> int:
    return zlib.crc32(values, zlib.crc32(f"{key} {rows}".encode()))
