"""Arguments that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.errors import CliptuneError

if TYPE_CHECKING:
    from cliptune.prompts.checkpoints import Checkpoint


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _add_what_a_prompt_knows(parser: ArgumentParser) -> None:
    parser.add_argument("--load-epoch", type=int, metavar="N", help="default: best, else last")
    parser.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="the class names, or a file that lists them (default: those of the learned prompt)",
    )
    parser.add_argument(
        "--backbone",
        help="a name, folder or file (default: that of the learned prompt, else ViT-B/16)",
    )


def add_method_arguments(parser: ArgumentParser) -> None:
    _add_what_a_prompt_knows(parser)
    parser.add_argument("--prompt", metavar="PATH", help="a run folder or checkpoint to start from")
    parser.add_argument("--seed", type=int, default=1, help="decides the views (default: 1)")
    parser.add_argument(
        "--set",
        nargs=2,
        action="append",
        default=[],
        metavar=("OPTION", "VALUE"),
        help="one of the method's options, such as --set N_VIEWS 32",
    )


def add_stored_prompt(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT", help="a run folder or a checkpoint")
    _add_what_a_prompt_knows(parser)


def open_prompt(args: Namespace) -> "Checkpoint":
    from cliptune.prompts.checkpoints import open_checkpoint

    return open_checkpoint(args.prompt, args.load_epoch)


def backbone_name(args: Namespace, checkpoint: "Checkpoint | None") -> str:
    from cliptune.backbone import DEFAULT_BACKBONE

    return args.backbone or (checkpoint and checkpoint.about.get("backbone")) or DEFAULT_BACKBONE


def classnames(args: Namespace, checkpoint: "Checkpoint | None") -> list[str]:
    from cliptune.api.names import check_classnames
    from cliptune.data import read_class_names

    match args.classes:
        case None if checkpoint and "classnames" in checkpoint.about:
            return checkpoint.about["classnames"]
        case None:
            raise CliptuneError("Name the classes: --classes cat dog, or --classes FILE.")
        case [only] if Path(only).expanduser().is_file():
            return check_classnames(read_class_names(Path(only).expanduser()))
        case [only]:
            raise CliptuneError(
                f"--classes {only} is one name, and there is no such file. Give two or more "
                "names with spaces between them, or a file with one name a line."
            )
    return check_classnames(name.strip().removesuffix(",") for name in args.classes)


def method_from(args: Namespace, method: str) -> Any:
    """The trainer that `add_method_arguments` describes."""
    from cliptune.api.method import build_method

    checkpoint = open_prompt(args) if args.prompt else None
    settings = {"MODEL.BACKBONE.NAME": backbone_name(args, checkpoint), "SEED": args.seed}
    names = classnames(args, checkpoint)
    trainer = build_method(method, names, dict(args.set), settings, prompt=checkpoint)
    if trainer.trains and not checkpoint:
        raise CliptuneError(f"{method} needs what it learned. Give --prompt a finished run.")
    return trainer


def refuse_to_replace(output: Path, source: Path) -> None:
    if output.exists() and output.samefile(source):
        raise CliptuneError(f"--output would replace {source}. Give another name.")
