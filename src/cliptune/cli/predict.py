"""Classify pictures. One that cannot be read is named, and the others are still classified."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cliptune.errors import CliptuneError

from .arguments import add_method_arguments, method_from, positive

logger = logging.getLogger(__name__)

Results = list[tuple[str, list[tuple[str, float]]]]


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

    paths = [path for given in args.images for path in _pictures_at(Path(given).expanduser())]
    if not paths:
        raise CliptuneError("There is nothing to classify. Name a picture, or a folder with some.")
    trainer = method_from(args, args.method)
    results: Results = []
    try:
        for outcome in progress_bar(classify(trainer, paths), total=len(paths), unit="image"):
            if isinstance(outcome, Skipped):
                logger.warning("%s", outcome.reason)
            else:
                results.append((str(outcome[0]), outcome[1].top(args.top_k)))
    finally:  # Also after Ctrl-C, so that finished work is not lost.
        if results or args.format == "json":
            print(_render(results, args.format))
    if len(results) < len(paths):
        raise CliptuneError(f"{len(paths) - len(results)} of {len(paths)} files could not be read.")


def _pictures_at(path: Path) -> list[Path]:
    from cliptune.data import find_images

    if not path.is_dir():
        return [path]
    if not (found := find_images(path)):
        logger.warning("There are no pictures in %s.", path)
    return found


def _render(results: Results, style: str) -> str:
    from cliptune.report.spreadsheet import to_csv

    from .table import table

    if style == "json":
        records = [
            {"path": path, "top": [{"class": name, "probability": p} for name, p in top]}
            for path, top in results
        ]
        return json.dumps(records, indent=2)
    header = ("path", "rank", "class", "probability")
    rows = [(path, rank, *guess) for path, top in results for rank, guess in enumerate(top, 1)]
    if style == "csv":
        return to_csv([header, *((*row[:3], round(row[3], 6)) for row in rows)]).rstrip("\r\n")
    return table(header, [(p if rank == 1 else "", rank, n, f"{x:.1%}") for p, rank, n, x in rows])
