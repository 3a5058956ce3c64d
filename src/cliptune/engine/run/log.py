"""A run's log.txt."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cliptune.progress import logger as package_logger

LOG_FILE = "log.txt"


class RunLog(logging.Handler):
    """Holds messages until the run has a folder: building a trainer writes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[str] = []
        self._path: Path | None = None

    @contextmanager
    def recording(self, folder: Path | None = None) -> Iterator[None]:
        # Dassl's setup_logger has the same file open, and copies stdout into it.
        host_logs = type(sys.stdout).__module__.startswith("dassl.")
        self._path = folder / LOG_FILE if folder and not host_logs else None
        package_logger.addHandler(self)
        try:
            yield
        finally:
            package_logger.removeHandler(self)
            self._path = None

    def emit(self, record: logging.LogRecord) -> None:
        self.write(record.getMessage())

    def write(self, text: str) -> None:
        self._waiting.append(f"{text}\n")
        if self._path:
            # A full disk is reported by the writes that matter.
            with suppress(OSError), self._path.open("ab") as file:
                file.write("".join(self._waiting).encode(errors="backslashreplace"))
            self._waiting.clear()
