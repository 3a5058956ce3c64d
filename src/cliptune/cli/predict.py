"""Classify pictures. One that cannot be read is named, and the others are still classified."""

import logging
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.errors import CliptuneError

from .arguments import (
    SIGLIP,
    add_approximate,
    add_method_arguments,
    add_multi_label,
    add_reject,
    add_templates,
    classes_from,
    config_from,
    head_config,
    positive,
    stored_config,
)

if TYPE_CHECKING:
    from cliptune.classifier.config import ModelConfig

logger = logging.getLogger(__name__)

INPUTS = ("images", "classifier", "prompt", "names")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--classifier", metavar="PATH", help="`fit`'s output, or a finished run")
    add_method_arguments(parser, SIGLIP)
    parser.add_argument("--method", help="default: ZeroshotCLIP; with --prompt, TPT")
    add_templates(parser)
    add_multi_label(parser)
    add_approximate(parser)
    add_reject(parser)
    parser.add_argument("--top-k", type=positive, default=3, metavar="K", help="default: 3")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument(
        "--output", type=Path, metavar="FILE.csv", help="write a row a picture, and go on with it"
    )
    parser.set_defaults(encoder=None)


def run(args: Namespace) -> None:
    from cliptune.classifier.best_model import zero_shot_model
    from cliptune.classifier.loading import build_model
    from cliptune.data import UnreadableImage
    from cliptune.progress import progress_bar

    from .label_file import LabelFile, check_output
    from .listing import listing

    if args.output:
        check_output(args.output, args.format)
    paths = [path for name in args.images for path in _pictures_at(Path(name).expanduser())]
    if not paths:
        raise CliptuneError("There is nothing to classify. Name a picture, or a folder with some.")
    model, given, unread = build_model(_config(args), device=args.device), len(paths), 0
    if args.multi_label and not args.classifier:
        model = zero_shot_model(model)
    model.check()
    if args.output:
        results: Any = LabelFile(args.output, model, args.top_k, paths)
        paths = results.remaining
    else:
        detailed = bool(args.classifier or args.reject or args.approximate or args.multi_label)
        results = listing(args.format, paths, model.config.classes.labels, args.top_k, detailed)
    with _exiting_on_sigterm(), closing(results):
        for outcome in progress_bar(model.predict(paths), total=len(paths), unit="image"):
            if isinstance(outcome, UnreadableImage):
                logger.warning("%s", outcome)
                unread += 1
            else:
                results.add(paths[outcome[0]], outcome[1])
    if unread:
        raise CliptuneError(f"{unread} of {given} files could not be read.")


def _config(args: Namespace) -> "ModelConfig":
    if args.classifier:
        config = stored_config(args)
    elif not args.multi_label:
        config = config_from(args, args.method or _default_method(args))
    elif args.method or args.prompt:
        raise CliptuneError(
            "--multi-label goes by the names alone. Leave --method and --prompt out."
        )
    else:
        config = head_config(args, classes_from(args, None))
    if args.approximate:
        logger.info("These answers are approximate.")
        config = replace(config, options=config.options | {"APPROXIMATE.ENABLED": True})
    return config if args.reject is None else replace(config, reject=args.reject)


def _default_method(args: Namespace) -> str:
    """Views are TPT's, so asking for them, or for fewer of them, asks for it."""
    options = {name.upper().rpartition(".")[2] for name, _ in args.set}
    return "TPT" if args.prompt or args.approximate or "N_VIEWS" in options else "ZeroshotCLIP"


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
    if not (found := find_images(path)):
        logger.warning("There are no pictures in %s.", path)
    return found
