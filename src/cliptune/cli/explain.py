"""Draw where in a picture a --classifier or a --method finds its answer, as a heat map.

With neither, draw what TPT does with it: its views, those it keeps, and the effect of tuning.
"""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cliptune.errors import CliptuneError

from .arguments import (
    add_method_arguments,
    config_from,
    model_for,
    refuse_to_replace,
    stored_config,
)

logger = logging.getLogger(__name__)

INPUTS = ("image", "classifier", "prompt", "names")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE_OR_FOLDER", help="what to explain")
    parser.add_argument("--classifier", metavar="PATH", help="`fit`'s output, or a finished run")
    parser.add_argument("--method", help="such as ZeroshotCLIP; its backbone is as for `predict`")
    parser.add_argument(
        "--evidence-for", metavar="CLASS", help="the class to draw (default: the answer)"
    )
    add_method_arguments(parser)
    parser.add_argument(
        "--output", type=Path, help="where to draw (default: explanation.png, or explanations/)"
    )


def run(args: Namespace) -> None:
    from cliptune.data import UnreadableImage
    from cliptune.data.pictures import open_picture

    outputs, unread = _outputs(args.image.expanduser(), args.output), 0
    if not args.image.expanduser().is_dir():
        open_picture(args.image)  # A bad one is refused before the model is loaded.
    draw = _heat_maps(args, outputs) if args.classifier or args.method else _tuning(args)
    for picture, output in outputs.items():
        try:
            draw(picture, output)
            print(output, flush=True)
        except UnreadableImage as error:
            logger.warning("%s", error)
            unread += 1
    if unread:
        raise CliptuneError(
            f"{unread} of {len(outputs)} files could not be read. They are named above."
        )


def _heat_maps(args: Namespace, pictures: Iterable[Path]) -> Callable[[Path, Path], None]:
    from cliptune.classifier.heat_maps import answer_of, heat_map_of, labels_to_show
    from cliptune.classifier.model.goals import index_of
    from cliptune.report.explanation import write_heat_maps

    config = stored_config(args) if args.classifier else config_from(args, args.method)
    asked = [index_of(args.evidence_for, config.classes.labels)] if args.evidence_for else []
    (model := model_for(args, config)).check()
    if not (args.classifier or args.prompt):
        model = model.viewing_as(config.viewing.covering(pictures))

    def draw(picture: Path, output: Path) -> None:
        answer = answer_of(model, picture)
        maps = [heat_map_of(model, picture, label) for label in asked or labels_to_show(answer)]
        sure = f" ({answer.probability:.0%})" if answer.label >= 0 else ""
        sure = sure if answer.anomaly is None else f" (anomaly {answer.anomaly:.1f})"
        write_heat_maps(f"Answer: {answer.name or 'no class'}{sure}", maps, output)

    return draw


def _tuning(args: Namespace) -> Callable[[Path, Path], None]:
    from cliptune.backbone import DEFAULT_BACKBONE
    from cliptune.classifier.explaining import explain_tuning
    from cliptune.classifier.model.loading import build_model
    from cliptune.report.explanation import write_explanation

    if args.evidence_for:
        raise CliptuneError("--evidence-for is for a heat map. Give --classifier or --method.")
    # It draws the paper's method, so on the paper's model.
    model: Any = build_model(config_from(args, "TPT", DEFAULT_BACKBONE), args.device)
    tpt = model.trainer
    return lambda picture, output: write_explanation(explain_tuning(tpt, picture), output)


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
