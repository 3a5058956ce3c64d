"""Label a folder's pictures on a page in your browser, and get a classifier as you go.

The same command goes on where you stopped. Your pictures are never moved or changed.
"""

import logging
import secrets
import shlex
import signal
import threading
import webbrowser
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError

from .arguments import (
    add_hardware,
    add_head_arguments,
    add_templates,
    head_config,
)

if TYPE_CHECKING:
    from cliptune.labelling.session import Session

logger = logging.getLogger(__name__)

LOOPBACK, SERVER_THREADS = "127.0.0.1", 8
LOCK_FILE = ".label.lock"
INPUTS = ("pictures", "names")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="FOLDER", help="the pictures to label")
    add("--output", type=Path, default=Path("classifier"), help="a folder (default: classifier)")
    add("--port", type=_port, default=0, help="the page's port (default: any that is free)")
    add("--no-browser", action="store_true", help="only print the page's address")
    add_head_arguments(parser, "those that you add on the page")
    add_templates(parser)
    add_hardware(parser)


def run(args: Namespace) -> None:
    from cliptune.classifier.fit_folder import check_folder
    from cliptune.classifier.head_model import HeadModel
    from cliptune.data.collection import pictures_in
    from cliptune.data.labels.labels import LABELS_FILE, Labels, is_labelled
    from cliptune.labelling.session import Session

    pictures, folder = pictures_in(args.pictures.expanduser()), args.output.expanduser()
    config = head_config(args)
    config = replace(config, options={"CACHE.ENABLED": True, **config.options})
    with _alone_in(folder):
        check_folder(folder, is_labelling=is_labelled(folder))
        model = HeadModel(config, device=args.device)
        _ = model.encoders  # A backbone that does not load should fail before anything is written.
        labels = Labels(folder, pictures, config.classes.labels, args.multi_label)
        session = Session(model, labels)
        _serve(session, args)
        labels.close()
        logger.info("Saving the classifier...")
        session.finish()
    print(f"{folder / LABELS_FILE} has {len(labels.now.labelled):,} labelled pictures.")
    if session.is_saved:
        words = ["cliptune", "predict", str(args.pictures), "--classifier", str(args.output)]
        print(f"The classifier is {folder}. Use it with: {shlex.join(words)}")


def _serve(session: "Session", args: Namespace) -> None:
    """Until Ctrl-C."""
    from waitress import create_server

    from cliptune.labelling.server import build_app

    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    app = build_app(session, token, ticket)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A screenful of pictures waits.
    try:
        server = create_server(app, host=LOOPBACK, port=args.port, threads=SERVER_THREADS)
    except OSError as error:
        raise CliptuneError(
            f"Cannot use port {args.port}: {error.strerror}. Give another --port."
        ) from error
    address = f"http://{LOOPBACK}:{server.effective_port}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    session.start()
    print(f"Label at {address}/{token}/\nPress Ctrl-C here when you have finished.", flush=True)
    if not args.no_browser:  # A browser for the terminal would not return.
        threading.Thread(target=webbrowser.open, args=[f"{address}/{ticket}/"], daemon=True).start()
    server.run()
    server.close()


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        held = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise CliptuneError(
            f"Another `cliptune label` is using {folder}. Go on with its page, or stop it."
        ) from error
    except OSError as error:
        raise CliptuneError(f"Cannot use {folder} as --output: {error.strerror}.") from error
    with held:
        yield


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise ArgumentTypeError(f"{text!r} is not a port such as 8000")
    return int(text)
