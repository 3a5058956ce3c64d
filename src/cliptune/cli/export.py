"""Save a classifier as one ONNX graph, whole or small, or its linear head as a matrix."""

import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError

from .arguments import (
    SIGLIP,
    add_goals,
    add_hardware,
    add_options,
    add_templates,
    add_what_a_prompt_knows,
    as_typed,
    classes_from,
    config_from,
    open_prompt,
    with_goals,
)

if TYPE_CHECKING:
    from cliptune.classifier.model.config import ModelConfig
    from cliptune.prompts import Checkpoint

logger = logging.getLogger(__name__)

INPUTS = ("prompt", "names", "pool")
MAX_LOSS = 2


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "prompt",
        nargs="?",
        metavar="CLASSIFIER",
        help="`fit`'s output, a run folder or a checkpoint (default: zero-shot, with --classes)",
    )
    add_what_a_prompt_knows(parser, SIGLIP)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("classifier.onnx"),
        help="FILE.onnx, or FILE.safetensors for a matrix (default: classifier.onnx)",
    )
    parser.add_argument(
        "--small", action="store_true", help="a much smaller, faster and approximate ONNX file"
    )
    parser.add_argument(
        "--max-loss",
        type=_points,
        metavar="POINTS",
        help=f"the accuracy that --small may lose (default: {MAX_LOSS})",
    )
    parser.add_argument(
        "--pool",
        type=Path,
        action="append",
        default=[],
        metavar="FOLDER",
        help="further pictures for --small to learn from; they need no labels",
    )
    parser.add_argument(
        "--position",
        choices=("end", "middle", "front"),
        default="end",
        help="where the class name stood, for the original code's files (default: end)",
    )
    add_goals(parser)
    add_templates(parser)
    add_options(parser)
    add_hardware(parser)
    parser.set_defaults(seed=None)


def _points(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (points := float(text.removesuffix("%"))) <= 100:
            return points
    raise ArgumentTypeError(f"{text!r} is not a number of points from 0 to 100")


def run(args: Namespace) -> None:
    output = args.output
    if args.small and output.suffix.lower() != ".onnx":
        raise CliptuneError(f"--small writes ONNX. Give --output {output.with_suffix('.onnx')}.")
    if not args.small and (args.pool or args.max_loss is not None or args.precision):
        raise CliptuneError("--pool, --max-loss and --precision are for --small. Add that flag.")

    from cliptune.classifier.export.files import check_output, export
    from cliptune.classifier.model.loading import build_model, model_of

    check_output(output.expanduser())
    config = with_goals(args, _config(args))
    # A graph is in fp32, whatever its run was measured in.
    whole = build_model(replace(config, options=config.options | {"PREC": "fp32"}), "cpu")
    if args.small:
        from .small import export_and_print

        teacher = model_of(config, replace(whole.runtime, device=args.device, uses_cache=True))
        max_loss = MAX_LOSS if args.max_loss is None else args.max_loss
        export_and_print(teacher, whole, args.prompt, args.pool, max_loss, output.expanduser())
    else:
        export(whole, output.expanduser())
    print(output)


def _config(args: Namespace) -> "ModelConfig":
    from cliptune.classifier.model.loading import is_run, read_config, with_its_prompt

    if not args.prompt:
        return config_from(args, "ZeroshotCLIP")
    place = Path(args.prompt).expanduser()
    checkpoint = None if is_run(place) or place.suffix.lower() == ".onnx" else open_prompt(args)
    if checkpoint and checkpoint.metadata.keys().isdisjoint(("trainer", "classifier")):
        return _of_the_original_code(args, checkpoint)
    config = read_config(place, args.load_epoch)
    trainer = config.learned.metadata.get("trainer") if config.learned else None
    if trainer and trainer != config.method and not is_run(place):
        logger.warning(
            "Only %s's prompt is exported, as %s's tuning cannot be.", trainer, config.method
        )
        config = replace(config, method=trainer, options={})
    config = as_typed(args, config)
    if not (args.classes or args.names):
        return config
    config.task.check_can("words")
    classes = classes_from(args, config.learned)
    if classes.labels == config.classes.labels:  # They keep their dataset's template.
        classes = replace(config.classes, names=classes.names)
    changed = config.unfitted(classes=classes, learned=config.learned, goals=type(config.goals)())
    return config if classes == config.classes else with_its_prompt(changed)


def _of_the_original_code(args: Namespace, checkpoint: "Checkpoint") -> "ModelConfig":
    if any(key.startswith("meta_net.") for key in checkpoint.weights):
        return config_from(args, "CoCoOp")
    config = config_from(args, "CoOp")
    position = checkpoint.metadata.get("position", args.position)
    return replace(config, options={"CLASS_TOKEN_POSITION": position, **config.options})
