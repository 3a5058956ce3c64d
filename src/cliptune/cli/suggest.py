"""Choose the pictures that are most worth labelling, and add a row for each to a CSV file.

Fill in its column `class`, and give the file to `cliptune fit`, with the folder as --pool.
"""

import logging
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError

from .arguments import (
    add_backbone,
    add_classes,
    add_device,
    add_encoder,
    add_multi_label,
    add_options,
    head_config,
    positive,
    stored_config,
)

if TYPE_CHECKING:
    from cliptune.classifier.config import ModelConfig

    from .label_sheet import LabelSheet

logger = logging.getLogger(__name__)

MAX_COUNT = 5000


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="FOLDER")
    add("--count", type=positive, default=24, metavar="N", help="default: 24")
    add("--output", type=Path, default=Path("labels.csv"), help="default: labels.csv")
    add("--classifier", metavar="PATH", help="`fit`'s output: suggest what it is unsure of")
    add_classes(parser, "the classifier's; with none there is no guess")
    add_multi_label(parser)
    add_backbone(parser)
    add_encoder(parser)
    add("--seed", type=int, help="default: 1")
    add_options(parser)
    add_device(parser)


def run(args: Namespace) -> None:
    from cliptune.classifier.loading import build_model
    from cliptune.classifier.suggesting import suggest_pictures
    from cliptune.data.collection import pictures_in
    from cliptune.data.locating import is_file, locate
    from cliptune.data.manifest import GUESS, NO_CLASS, REASON

    from .label_sheet import locked

    if args.count > MAX_COUNT:
        raise CliptuneError(f"--count is at most {MAX_COUNT:,}. Label some, fit, and ask again.")
    if (output := args.output.expanduser()).suffix.lower() != ".csv":
        raise CliptuneError("--output is a CSV file, such as labels.csv.")
    pictures = pictures_in(args.pictures.expanduser())
    config = stored_config(args) if args.classifier else head_config(args)
    model = build_model(config, device=args.device)
    with locked(output):
        sheet = _open_sheet(output)
        paths = (locate(sheet.text(row, "path"), output.parent.absolute()) for row in sheet.rows)
        listed = list(filter(is_file, paths))
        if sheet.rows and not listed:
            raise sheet.refusal("lists only pictures that are not there")
        suggestions = suggest_pictures(model, pictures, listed, args.count)
        sheet = _open_sheet(output)  # Encoding takes a while, and more may have been filled in.
        empty = sum(not sheet.text(row, "class") for row in sheet.rows)
        for picture, reason, guess in suggestions:
            row = {"path": sheet.cell_of(picture), REASON: reason}
            row |= {GUESS: guess.name or NO_CLASS} if guess else {}
            sheet.add(row | ({"split": "train"} if sheet.has("split") else {}))
        sheet.save()
    if len(suggestions) < args.count:
        logger.warning("The other pictures have a row or a label already, or are copies of such.")
    earlier = f", and {empty:,} earlier ones are still empty" if empty else ""
    print(f"{args.output} has {len(suggestions):,} new rows{earlier}. Fill in the column `class`.")
    print(f"Then: {_next_command(args, config)}")


def _next_command(args: Namespace, config: "ModelConfig") -> str:
    from cliptune.backbone import DEFAULT_BACKBONE

    if args.classifier:
        return "give the same `cliptune fit` as before, with --overwrite."
    words = ["cliptune", "fit", str(args.output), "--pool", str(args.pictures)]
    for flag in ("classes", "names", "encoder"):
        given = vars(args)[flag]
        words += [f"--{flag}", *([given] if isinstance(given, str) else given)] if given else []
    words += ["--backbone", config.backbone] * (config.backbone != DEFAULT_BACKBONE)
    return shlex.join(words + ["--multi-label"] * config.multi_label)


def _open_sheet(path: Path) -> "LabelSheet":
    from cliptune.data.manifest import GUESS, REASON

    from .label_sheet import LabelSheet

    sheet = LabelSheet(path, ["path", "class", GUESS, REASON], needed=("path", "class"))
    if sheet.has("classifier"):
        raise sheet.refusal("holds the answers of `predict`")
    return sheet
