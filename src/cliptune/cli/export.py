"""Save a classifier as one ONNX graph, or its linear head as a matrix in safetensors."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import (
    SIGLIP,
    add_options,
    add_reject,
    add_templates,
    add_what_a_prompt_knows,
    as_typed,
    classes_from,
    config_from,
    open_prompt,
)

if TYPE_CHECKING:
    from cliptune.classifier.config import ModelConfig
    from cliptune.prompts import Checkpoint

logger = logging.getLogger(__name__)

INPUTS = ("prompt", "names")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "prompt",
        nargs="?",
        metavar="CLASSIFIER",
        help="`fit`'s output, a run folder or a checkpoint (default: zero-shot, with --classes)",
    )
    add_what_a_prompt_knows(parser, SIGLIP)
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
    add_templates(parser)
    add_options(parser)
    parser.set_defaults(seed=None)


def run(args: Namespace) -> None:
    from cliptune.classifier.export import check_output, export
    from cliptune.classifier.loading import build_model

    check_output(output := args.output.expanduser())
    config = _config(args)
    # A graph is in fp32, whatever its run was measured in.
    config = replace(config, options=config.options | {"PREC": "fp32"})
    if args.reject is not None:
        config = replace(config, reject=args.reject)
    export(build_model(config, device="cpu"), output)
    print(args.output)


def _config(args: Namespace) -> "ModelConfig":
    from cliptune.classifier.loading import is_run, read_config

    if not args.prompt:
        return config_from(args, "ZeroshotCLIP")
    place = Path(args.prompt).expanduser()
    checkpoint = None if is_run(place) else open_prompt(args)
    if checkpoint and checkpoint.metadata.keys().isdisjoint(("trainer", "classifier")):
        return _of_the_original_code(args, checkpoint)
    config = read_config(place, args.load_epoch)
    trainer = config.learned.metadata.get("trainer") if config.learned else None
    if trainer and trainer != config.method and not is_run(place):
        logger.warning("This is %s's prompt, without %s's tuning.", trainer, config.method)
        config = replace(config, method=trainer, options={})
    config = as_typed(args, config)
    if not (args.classes or args.names):
        return config
    classes = classes_from(args, config.learned)
    if classes.labels == config.classes.labels:  # They keep their dataset's template.
        classes = replace(config.classes, names=classes.names)
    return replace(config, classes=classes)


def _of_the_original_code(args: Namespace, checkpoint: "Checkpoint") -> "ModelConfig":
    if any(key.startswith("meta_net.") for key in checkpoint.weights):
        return config_from(args, "CoCoOp")
    config = config_from(args, "CoOp")
    position = checkpoint.metadata.get("position", args.position)
    return replace(config, options={"CLASS_TOKEN_POSITION": position, **config.options})
