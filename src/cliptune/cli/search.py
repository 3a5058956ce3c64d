"""List the pictures in a folder that are most like some words, or like another picture."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cliptune.report.table import table
from cliptune.spreadsheet import to_csv

from .arguments import (
    add_backbone,
    add_exclude,
    add_hardware,
    add_options,
    head_config,
    model_for,
    positive,
)

HEADER = ("path", "similarity")
INPUTS = ("pictures",)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="FOLDER", help="the pictures to search")
    add("query", nargs="+", metavar="WORDS_OR_PICTURE", help="what to look for")
    add("--count", type=positive, default=10, metavar="N", help="how many to list (default: 10)")
    add("--format", choices=("table", "csv"), default="table", help="default: table")
    add_exclude(parser)
    add_backbone(parser)
    add_options(parser)
    add_hardware(parser)
    parser.set_defaults(classes=None, names=None, encoder=None, seed=None)


def run(args: Namespace) -> None:
    from cliptune.classifier.project import search, words_or_file
    from cliptune.data.collection import pictures_in

    query, folder = words_or_file(" ".join(args.query)), args.pictures.expanduser()
    pictures = pictures_in(folder, args.exclude)
    found = search(model_for(args, head_config(args)), pictures, query, args.count)
    rows = [(str(folder / path.relative_to(folder.absolute())), cosine) for path, cosine in found]
    if args.format == "csv":
        print(to_csv([HEADER, *rows], decimals=4), end="")
    else:
        print(table(HEADER, [(path, f"{cosine:.3f}") for path, cosine in rows]))
