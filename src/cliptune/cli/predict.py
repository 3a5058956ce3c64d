"""Classify pictures. One that cannot be read is named, and the others are still classified."""

import logging
import os
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.errors import CliptuneError

from .arguments import (
    SIGLIP,
    add_approximate,
    add_exclude,
    add_goals,
    add_method_arguments,
    add_task,
    add_templates,
    classes_from,
    config_from,
    head_config,
    model_for,
    open_prompt,
    positive,
    stored_config,
    typed_labels,
    typed_task,
    with_goals,
)

if TYPE_CHECKING:
    from cliptune.classifier.model.base import Model
    from cliptune.classifier.model.config import ModelConfig

logger = logging.getLogger(__name__)

SECONDS_OF_A_LONG_RUN = 120
INPUTS = ("images", "classifier", "prompt", "names", "checked")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE_OR_FOLDER", help="what to classify")
    parser.add_argument(
        "--classifier", metavar="PATH", help="`fit`'s output, a finished run, or an ONNX export"
    )
    add_exclude(parser)
    add_method_arguments(parser, SIGLIP)
    parser.add_argument(
        "--method", help="default: ZeroshotCLIP; with --prompt, --approximate or N_VIEWS, TPT"
    )
    add_templates(parser)
    add_task(parser)
    add_approximate(parser)
    parser.add_argument(
        "--fast",
        action="store_true",
        help="a small model answers where it is sure, so that about 1 answer in 100 differs",
    )
    add_goals(parser)
    parser.add_argument(
        "--top-k",
        type=positive,
        default=3,
        metavar="K",
        help="how many classes to give (default: 3)",
    )
    parser.add_argument(
        "--format", choices=("table", "csv", "json"), default="table", help="default: table"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE.csv", help="write this file, or continue it"
    )
    parser.add_argument(
        "--checked",
        type=Path,
        metavar="FILE.csv",
        help="correct the counts by `suggest --random`'s file",
    )
    parser.set_defaults(encoder=None)


def run(args: Namespace) -> None:
    from cliptune import ranks
    from cliptune.classifier.archive import classify_all
    from cliptune.classifier.counting import Tally
    from cliptune.data import UnreadableImage
    from cliptune.data.folders.listing import PathList
    from cliptune.data.labels.answers_file import check_output
    from cliptune.progress import progress_bar, show_messages

    from .counts import show_counts

    if args.output:
        check_output(args.output, args.format)
    paths, unread = PathList(), 0
    if int(os.environ.get("RANK", 0)) and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        show_messages(logging.ERROR)
    elif not (paths := PathList(one for name in args.images for one in _pictures_at(name, args))):
        raise CliptuneError("There is nothing to classify. Name a picture, or a folder with some.")
    model = _model(args)
    with _exiting_on_sigterm(), ranks.process_group(model.device), ExitStack() as stack:
        if ranks.world_size() > 1 and model.sees_other_pictures:
            raise CliptuneError(
                f"{model.config.method} learns from all the pictures together, so processes cannot "
                "share them. Run it without torchrun."
            )
        if not (args.classifier or args.prompt):
            model = model.viewing_as(ranks.on_first(lambda: model.config.viewing.covering(paths)))
        tally = Tally(
            model.config, paths, args.checked.expanduser() if args.checked and paths else None
        )
        results = stack.enter_context(closing(_results(args, model, paths))) if paths else None
        left = results.remaining if results and args.output else paths
        left = paths if left and model.sees_other_pictures else left
        answering = stack.enter_context(_answering(args, model, left))
        for outcome in progress_bar(classify_all(answering, left), total=len(left), unit="image"):
            if isinstance(outcome, UnreadableImage):
                logger.warning("%s", outcome)
                unread += 1
            elif results:
                results.add(*outcome)
                if not args.output:
                    tally.add(outcome[0], outcome[1].name)
        for answer in results.answers(not args.checked) if results and args.output else ():
            tally.add(*answer)
    if len(paths) - unread > 1:
        show_counts(tally.counts(), is_result=bool(args.output))
    if unread:
        raise CliptuneError(
            f"{unread:,} of {len(paths):,} files could not be read. They are named above."
        )


def _model(args: Namespace) -> "Model":
    model = model_for(args, _config(args))
    if model.needs_learning and not model.config.learned:  # A head, from the names alone.
        from cliptune.classifier.project import fit

        model = fit(model, []).model
    model = model.with_config(**vars(with_goals(args, model.config)))
    model.check()
    return model


def _results(args: Namespace, model: "Model", paths: Collection[Path]) -> Any:
    from cliptune.data.labels.answers_file import AnswersFile
    from cliptune.data.labels.cells import ANSWERED_BY

    from .listing import listing

    if args.output:
        top_k = min(args.top_k, len(model.config.classes.labels))
        return AnswersFile(args.output, paths, model.digest, model.score_names, top_k, args.fast)
    detailed = bool(args.classifier or args.approximate or args.fast or model.config.confidence)
    # The runner-up to an anomaly says nothing, and its scores do.
    top_k, scores = (1, model.score_names) if model.config.normal else (args.top_k, [])
    further = [*scores, *[ANSWERED_BY] * args.fast]
    return listing(args.format, paths, model.config.classes.labels, top_k, detailed, further)


@contextmanager
def _answering(args: Namespace, model: "Model", paths: Collection[Path]) -> Iterator[Any]:
    """The model or, with --fast, the cheaper ones before it."""
    from cliptune.classifier.fast.cascade import Cascade, fast_or_whole, why_not_fast
    from cliptune.classifier.fitting.folder import pictures_of

    if args.fast:
        own = pictures_of(Path(args.classifier).expanduser()) if args.classifier else []
        yield (answering := fast_or_whole(model, paths, own))
        if isinstance(answering, Cascade):
            logger.info("%s", answering.summary())
        return
    hint = "--fast gives nearly the same answers several times sooner, and continues an --output."
    timer = threading.Timer(SECONDS_OF_A_LONG_RUN, logger.info, [hint])
    if not why_not_fast(model):
        timer.start()
    try:
        yield model
    finally:
        timer.cancel()


def _config(args: Namespace) -> "ModelConfig":
    if args.classifier:
        config = stored_config(args)
    elif not typed_task(args).flags:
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
    return config


def _default_method(args: Namespace) -> str:
    """Views are TPT's, so asking for them, or for fewer of them, asks for it."""
    options = {name.upper().rpartition(".")[2] for name, _ in args.set}
    if args.approximate or "N_VIEWS" in options:
        return "TPT"
    if not args.prompt:
        return "ZeroshotCLIP"
    stored = open_prompt(args)
    is_itself = stored.metadata.get("confidence") and typed_labels(args) in ([], stored.labels)
    return stored.metadata["trainer"] if is_itself else "TPT"  # What `fit` made is calibrated.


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


def _pictures_at(name: str, args: Namespace) -> Iterator[Path]:
    from cliptune.data.folders.listing import each_image
    from cliptune.data.folders.sifting import not_excluded

    pictures = each_image(path) if (path := Path(name).expanduser()).is_dir() else iter([path])
    if first := next(pictures, None):
        yield from not_excluded(chain([first], pictures), path, args.exclude)
    else:
        logger.warning("There are no pictures in %s.", path)
