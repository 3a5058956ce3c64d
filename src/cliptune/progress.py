"""Messages and progress bars. They go to stderr, and only once somebody has asked for them."""

import logging
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from tqdm import tqdm

logger = logging.getLogger("cliptune")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        write = tqdm.write if sys.stderr.isatty() else print
        write(prefix + self.format(record), file=sys.stderr)


_console = _Console()


def show_messages(level: int = logging.INFO) -> None:
    """Print cliptune's messages from `level` up. Progress bars appear at INFO."""
    _console.setLevel(level)
    logger.addHandler(_console)
    logger.setLevel(logging.INFO)
    # A handler on the root logger, which some libraries install, would repeat every line.
    logger.propagate = False


def print_now(text: str) -> None:
    """Writes a result to stdout at once, clear of any progress bar."""
    with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
        print(text, end="", flush=True)


def progress_bar(iterable: Iterable[Any] | None = None, **settings: Any) -> tqdm:
    """A tqdm bar with the time left. In a log file it is a new line twice a minute."""
    wanted = _console in logger.handlers and _console.level <= logging.INFO
    if sys.stderr.isatty():
        style: dict[str, Any] = {"dynamic_ncols": True}
    else:
        style = {"mininterval": 30, "maxinterval": 30, "delay": 30}
        style["bar_format"] = "{l_bar}{bar}{r_bar}\n"
    return tqdm(iterable, disable=not wanted, leave=False, **style, **settings)
