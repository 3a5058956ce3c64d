"""Save a classifier as one ONNX graph, or its linear head as a matrix in safetensors."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import (
    add_options,
    add_reject,
    add_what_a_prompt_knows,
    as_typed,
    blueprint_from,
    classes_from,
    open_prompt,
    refuse_to_replace,
)

if TYPE_CHECKING:
    from cliptune.classifier.blueprint import Blueprint
    from cliptune.prompts import Checkpoint

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "prompt",
        nargs="?",
        metavar="CLASSIFIER",
        help="`fit`'s output, a run folder or a checkpoint (default: zero-shot, with --classes)",
    )
    add_what_a_prompt_knows(parser)
    default = Path("classifier.safetensors")
    parser.add_argument(
        "--output", type=Path, default=default, help=f"FILE.onnx, or a matrix (default: {default})"
    )
    parser.add_argument(
        "--position",
        choices=("end", "middle", "front"),
        default="end",
        help="where the class name stood, for the original code's files (default: end)",
    )
    add_reject(parser)
    add_options(parser)
    parser.set_defaults(seed=None)


def run(args: Namespace) -> None:
    from cliptune.classifier.built import Built
    from cliptune.classifier.export import check_ending, export

    check_ending(args.output)
    blueprint = _blueprint(args)
    if blueprint.learned:
        refuse_to_replace(args.output, blueprint.learned.path)
    if args.reject is not None:
        blueprint = replace(blueprint, reject=args.reject)
    built = Built(blueprint, use_cuda=False)
    export(built.trainer, built.readout, args.output)
    print(args.output)


def _blueprint(args: Namespace) -> "Blueprint":
    from cliptune.classifier.blueprint import Blueprint
    from cliptune.classifier.stored import is_run, read_blueprint

    if not args.prompt:
        return blueprint_from(args, "ZeroshotCLIP")
    place = Path(args.prompt).expanduser()
    if is_run(place) and not any(place.glob("*/model*.pth.tar*")):
        blueprint = read_blueprint(place)
    elif "trainer" not in (checkpoint := open_prompt(args)).metadata:
        return _of_the_original_code(args, checkpoint)
    else:
        blueprint = Blueprint.of_checkpoint(checkpoint)
        if (trainer := checkpoint.metadata["trainer"]) != blueprint.method:
            logger.warning("This is %s's prompt, without %s's tuning.", trainer, blueprint.method)
            blueprint = replace(blueprint, method=trainer, options={})
    blueprint = as_typed(args, blueprint)
    if args.classes or args.names:
        blueprint = replace(blueprint, classes=classes_from(args, blueprint.learned))
    return blueprint


def _of_the_original_code(args: Namespace, checkpoint: "Checkpoint") -> "Blueprint":
    if any(key.startswith("meta_net.") for key in checkpoint.weights):
        return blueprint_from(args, "CoCoOp")
    blueprint = blueprint_from(args, "CoOp")
    position = checkpoint.metadata.get("position", args.position)
    return replace(blueprint, options={"CLASS_TOKEN_POSITION": position, **blueprint.options})
