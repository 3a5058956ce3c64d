"""Draw what TPT does with a picture: its views, those it keeps, and the effect of tuning."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from cliptune.errors import CliptuneError

from .arguments import add_method_arguments, config_from, refuse_to_replace

logger = logging.getLogger(__name__)

INPUTS = ("image", "prompt", "names")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE_OR_FOLDER", help="what to explain")
    add_method_arguments(parser)
    parser.add_argument(
        "--output", type=Path, help="where to draw (default: explanation.png, or explanations/)"
    )


def run(args: Namespace) -> None:
    from cliptune.backbone import DEFAULT_BACKBONE
    from cliptune.classifier.explaining import explain_tuning
    from cliptune.classifier.model.loading import build_model
    from cliptune.data import UnreadableImage
    from cliptune.data.pictures import open_picture
    from cliptune.report.explanation import write_explanation

    outputs, unread = _outputs(args.image.expanduser(), args.output), 0
    if not args.image.expanduser().is_dir():
        open_picture(args.image)  # A bad one is refused before the model is loaded.
    # It draws the paper's method, so on the paper's model.
    model: Any = build_model(config_from(args, "TPT", DEFAULT_BACKBONE), args.device)
    tpt = model.trainer
    for picture, output in outputs.items():
        try:
            write_explanation(explain_tuning(tpt, picture), output)
            print(output, flush=True)
        except UnreadableImage as error:
            logger.warning("%s", error)
            unread += 1
    if unread:
        raise CliptuneError(
            f"{unread} of {len(outputs)} files could not be read. They are named above."
        )


def _outputs(given: Path, output: Path | None) -> dict[Path, Path]:
    from cliptune.data import find_images
    from cliptune.report.canvas import file_type

    if not given.is_dir():
        output = output or Path("explanation.png")
        file_type(output)
        if given.exists():
            refuse_to_replace(output, given)
        return {given: output}
    folder = output or Path("explanations")
    if given.resolve().is_relative_to(folder.resolve()):
        raise CliptuneError(f"{folder} holds the pictures. Give --output another folder.")
    pictures = [
        one for one in find_images(given) if not one.resolve().is_relative_to(folder.resolve())
    ]
    if not pictures:
        raise CliptuneError(f"There are no pictures in {given}. Give a folder with some.")
    return {picture: folder / f"{picture.relative_to(given)}.png" for picture in pictures}
