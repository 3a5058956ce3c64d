"""Messages and progress bars. They go to stderr, and only once somebody has asked for them."""

import logging
import sys
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tqdm import tqdm

logger = logging.getLogger("cliptune")

SECONDS_BETWEEN_LOG_LINES = 30


class _Console(logging.Handler):
    """A warning is printed once, however often it comes."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings = Counter[str]()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        if record.levelno >= logging.WARNING:
            text = f"warning: {text}"
            self.warnings[text] += 1
        if self.warnings[text] <= 1:
            (tqdm.write if sys.stderr.isatty() else print)(text, file=sys.stderr)


class _LoggedBar(tqdm):
    """Whole lines, without the carriage returns and blanks that redraw a bar on a terminal."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg != "":
            print(msg or self, file=self.fp, flush=True)
        return False  # There is nothing to wipe afterwards.


_console = _Console()


def show_messages(level: int = logging.INFO) -> None:
    """Print cliptune's messages from `level` up. Progress bars appear at INFO."""
    _console.setLevel(level)
    logger.addHandler(_console)
    logger.setLevel(logging.INFO)
    # A handler on the root logger, which some libraries install, would repeat every line.
    logger.propagate = False


@contextmanager
def counting_warnings() -> Iterator[None]:
    """Python's own count too. At the end it says which of them came more than once."""
    _console.warnings.clear()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        for text, count in _console.warnings.items():
            if count > 1:
                start = textwrap.shorten(text.removeprefix("warning: "), 60, placeholder=" ...")
                print(f'The warning "{start}" came {count:,} times.', file=sys.stderr)


def print_now(text: str) -> None:
    """Writes a result to stdout at once, clear of any progress bar."""
    with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
        print(text, end="", flush=True)


def progress_bar(iterable: Iterable[Any] | None = None, **settings: Any) -> tqdm:
    """A tqdm bar with the time left. In a log file it is a new line twice a minute."""
    wanted = _console in logger.handlers and _console.level <= logging.INFO
    settings |= {"disable": not wanted, "leave": False}
    if sys.stderr.isatty():
        return tqdm(iterable, dynamic_ncols=True, **settings)
    pause = SECONDS_BETWEEN_LOG_LINES
    return _LoggedBar(iterable, mininterval=pause, maxinterval=pause, delay=pause, **settings)


@contextmanager
def only_errors_from(library: str) -> Iterator[None]:
    """Keeps a library's warnings from users whom they would only mislead."""
    theirs = logging.getLogger(library)
    level = theirs.level
    theirs.setLevel(logging.ERROR)
    try:
        yield
    finally:
        theirs.setLevel(level)
