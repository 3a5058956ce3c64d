"""List the pictures in a folder that are most like some words, or like another picture."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.report.table import table
from cliptune.spreadsheet import to_csv

from .arguments import add_backbone, add_hardware, add_options, head_config, positive

HEADER = ("path", "similarity")
INPUTS = ("pictures",)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="FOLDER", help="the pictures to search")
    add("query", nargs="+", metavar="WORDS_OR_PICTURE", help="what to look for")
    add("--count", type=positive, default=10, metavar="N", help="how many to list (default: 10)")
    add("--format", choices=("table", "csv"), default="table", help="default: table")
    add_backbone(parser)
    add_options(parser)
    add_hardware(parser)
    parser.set_defaults(classes=None, names=None, encoder=None, multi_label=False, seed=None)


def run(args: Namespace) -> None:
    from cliptune.classifier.loading import build_model
    from cliptune.classifier.suggesting import search_pictures
    from cliptune.data.collection import pictures_in
    from cliptune.data.listing import is_named_as_image
    from cliptune.data.locating import is_file, locate

    if not (words := " ".join(args.query).strip()):
        raise CliptuneError('Give words to search for, such as "a crushed can", or a picture.')
    file, folder = locate(words, Path()), args.pictures.expanduser()
    if is_named_as_image(words) and not is_file(file):
        raise CliptuneError(f"There is no picture {words}. Check its path.")
    query = file if is_file(file) else words
    model = build_model(head_config(args), device=args.device)
    found = search_pictures(model, pictures_in(folder), query, args.count)
    rows = [(str(folder / path.relative_to(folder.absolute())), cosine) for path, cosine in found]
    if args.format == "csv":
        print(to_csv([HEADER, *rows], decimals=4), end="")
    else:
        print(table(HEADER, [(path, f"{cosine:.3f}") for path, cosine in rows]))
