"""Classify pictures. One that cannot be read is named, and the others are still classified."""

import logging
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.file_kinds import Kind, refuse_misplaced

from .arguments import add_method_arguments, method_from, positive

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE_OR_FOLDER")
    add_method_arguments(parser)
    parser.add_argument("--method", default="TPT", help="default: TPT; ZeroshotCLIP is quickest")
    parser.add_argument("--top-k", type=positive, default=3, metavar="K", help="default: 3")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")


def run(args: Namespace) -> None:
    from cliptune.api.method import classify
    from cliptune.engine.evaluation import Skipped
    from cliptune.progress import progress_bar

    from .listing import listing

    named = [Path(name).expanduser() for name in args.images]
    misplaced = {path for path in named if path.is_file() and _is_misplaced(path)}
    given = [picture for path in named for picture in _pictures_at(path)]
    paths = [path for path in given if path not in misplaced]
    if not paths:
        raise CliptuneError("There is nothing to classify. Name a picture, or a folder with some.")
    trainer = method_from(args, args.method)
    results = listing(args.format, paths, trainer.dataset.classnames)
    with _exiting_on_sigterm(), closing(results):
        for outcome in progress_bar(classify(trainer, paths), total=len(paths), unit="image"):
            if isinstance(outcome, Skipped):
                logger.warning("%s", outcome.reason)
            else:
                results.add(str(outcome[0]), outcome[1].top(args.top_k))
    if unread := len(given) - results.count:
        raise CliptuneError(f"{unread} of {len(given)} files could not be read.")


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By default the process would die on the spot, with its JSON list still open."""
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _pictures_at(path: Path) -> list[Path]:
    from cliptune.data import find_images

    if not path.is_dir():
        return [path]
    if not (found := find_images(path)) and not _is_misplaced(path):
        logger.warning("There are no pictures in %s.", path)
    return found


def _is_misplaced(path: Path) -> bool:
    try:
        refuse_misplaced(path, Kind.PICTURE)
    except CliptuneError as error:
        logger.warning("%s", error)
        return True
    return False
