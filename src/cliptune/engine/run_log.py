"""A run's log.txt."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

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


def result_lines(results: dict[str, Any], per_class: bool) -> str:
    """In Dassl's wording, which people's scripts search for."""
    low, high = results["accuracy_ci95"]
    lines = [
        "=> result",
        f"* total: {results['total']:,}",
        f"* correct: {results['correct']:,}",
        f"* accuracy: {results['accuracy']:.1f}%",
        f"* error: {results['error_rate']:.1f}%",
        f"* macro_f1: {results['macro_f1']:.1f}%",
        f"* 95% interval: {low:.1f}% to {high:.1f}%",
    ]
    for group, score in results.get("per_group", {}).items():
        lines.append(f"* group {group}: {score['accuracy']:.1f}%")
    if "per_group" in results:
        lines.append(f"* mean of groups: {results['mean_group_accuracy']:.1f}%")
    if per_class:
        for score in results["per_class"]:
            lines.append(f"* class {score['name']}: {score['correct']} of {score['total']}")
    lines += [f"* {name}: {value:g}" for name, value in results.get("evaluator", {}).items()]
    lines += [f"* note: {note}" for note in results["notes"]]
    return "\n".join(lines)
