"""Label a folder's pictures on a page in your browser, and get a classifier as you go.

The same command goes on where you stopped. Your pictures are never moved or changed.
"""

import logging
import re
import signal
import threading
import time
import webbrowser
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError

from .arguments import (
    add_exclude,
    add_hardware,
    add_head_arguments,
    add_templates,
    head_config,
    model_for,
    typed_labels,
)

if TYPE_CHECKING:
    from cliptune.labelling.session import Session

logger = logging.getLogger(__name__)

SECONDS_TO_TELL_THE_PAGE = 1.0
INPUTS = ("pictures", "names")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="FOLDER", help="the pictures to label")
    add_exclude(parser)
    add("--output", type=Path, default=Path("classifier"), help="a folder (default: classifier)")
    add("--port", type=_port, default=0, help="the page's port (default: any that is free)")
    add("--host", help="the address to listen on, as 0.0.0.0 in a container (default: 127.0.0.1)")
    add("--public-url", type=_url, metavar="URL", help="the address at which a proxy offers --port")
    add("--no-browser", action="store_true", help="only print the page's address")
    add_head_arguments(parser, "those that you add on the page")
    add_templates(parser)
    add_hardware(parser)


def run(args: Namespace) -> None:
    from cliptune.classifier.fitting.folder import alone_in, check_folder, results_in
    from cliptune.classifier.project import Project
    from cliptune.data.collection import pictures_in
    from cliptune.data.labels.labels import Labels, is_labelled
    from cliptune.data.names import other_labels
    from cliptune.labelling.ending import ending_of
    from cliptune.labelling.session import Session

    if args.public_url and not args.port:
        raise CliptuneError("With --public-url, give the --port that the proxy leads to.")
    pictures = pictures_in(args.pictures.expanduser(), args.exclude)
    folder = args.output.expanduser()
    args.normal = results_in(folder).get("normal") if args.normal is None else args.normal
    config = head_config(args)
    with alone_in(folder):
        check_folder(folder, is_labelling=is_labelled(folder))
        model = model_for(args, config)
        Project(model, [])  # A backbone that does not load should fail before anything is written.
        kinds = typed_labels(args) if config.normal else []
        typed = [*config.classes.labels, *other_labels(config.classes.labels, kinds)]
        labels = Labels(
            folder, pictures, typed if kinds else config.classes.labels, args.multi_label
        )
        session = Session(model, labels)
        _label(session, args)
        logger.info("Saving the classifier and its report...")
        has_report = session.finish()
        session.end(ending := ending_of(folder, session.is_saved, has_report))
        print(f"Labelled pictures: {len(labels.now.labelled):,}.\n{ending}", flush=True)
        with suppress(KeyboardInterrupt):
            time.sleep(SECONDS_TO_TELL_THE_PAGE)


def _label(session: "Session", args: Namespace) -> None:
    """Until Finish or Ctrl-C. The server goes on, to tell the page of the end."""
    from cliptune.labelling.server import serve

    address, once = serve(session, args.host, args.port, args.public_url)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    session.start()
    with suppress(KeyboardInterrupt):
        print(f"Label at {address}\nTo stop, press Finish there or Ctrl-C here.", flush=True)
        if not (args.no_browser or args.host or args.public_url):
            # A browser for the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[once], daemon=True).start()
        while not session.is_finishing:
            time.sleep(0.1)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise ArgumentTypeError(f"{text!r} is not a port such as 8000")
    return int(text)


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^/?#@\s]+[^?#\s]*", text):
        raise ArgumentTypeError(f"{text!r} is not an address such as https://my-hub/proxy/8000/")
    return text
