"""The `cliptune` command."""

import argparse
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from cliptune.errors import CliptuneError, is_out_of_memory, unknown_name
from cliptune.files import cache_dir, write_atomically
from cliptune.version import __version__

from .inputs import check_inputs

COMMANDS = {
    "demo": "run zero-shot, CoOp and TPT on generated pictures",
    "fit": "make the best classifier for a folder of your own pictures",
    "label": "label pictures on a page in your browser, and get a classifier",
    "suggest": "choose the pictures that are most worth labelling",
    "search": "find the pictures that are like some words, or like a picture",
    "predict": "classify your own pictures",
    "explain": "draw where a classifier finds its answer, or what TPT does",
    "train": "train or evaluate a method on a dataset",
    "reproduce": "run one of the papers' tables",
    "study": "ask whether a test-time method works, on one page",
    "report": "make tables and plots from finished runs",
    "compare": "count what one run fixed and broke against another",
    "interpret": "show the words nearest to a learned context",
    "export": "save a classifier as ONNX, whole or small, or as a plain matrix",
    "statistics": "compute the source statistics that PromptAlign needs",
    "data": "list, download or check datasets",
    "cache": "list or clear the cached image features",
    "list": "show trainers, datasets, backbones and protocols",
    "benchmark": "time the fast path against the plain one",
}
INTERRUPTED = 130
_FEWER_VIEWS = "or, for a method with views, give --set N_VIEWS 16"
_SMALLER_BATCHES = (
    "or lower DATALOADER.TRAIN_X.BATCH_SIZE, DATALOADER.TEST.BATCH_SIZE, TEST.TUNING_BATCH or the "
    "method's N_VIEWS"
)
LESS_MEMORY = {
    **dict.fromkeys(("predict", "explain"), _FEWER_VIEWS),
    **dict.fromkeys(("train", "reproduce", "study"), _SMALLER_BATCHES),
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # No name is worth a crash on a plain terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:
        # The reader (`head`, say) has had enough. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        print(f"error: {_explained(error)}", file=sys.stderr)
        return 1


def command_parser(name: str) -> argparse.ArgumentParser:
    command = importlib.import_module(f"cliptune.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"cliptune {name}", description=command.__doc__)
    command.add_arguments(parser)
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="PATH",
        help="a Python file or a folder with methods or datasets of your own; may be repeated",
    )
    return parser


def _dispatch(argv: list[str]) -> int:
    name = _main_parser().parse_args(argv[:1] or ["--help"]).command
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    # Intermixed, so that a script can append flags after its own KEY VALUE overrides.
    args = command_parser(name).parse_intermixed_args(argv[1:])
    command = importlib.import_module(f"cliptune.cli.{name}")
    # A plugin may bring config files, so these cannot be looked for yet.
    later = dict.fromkeys(("config_file", "dataset_config_file") if args.plugin else ())
    check_inputs(
        argparse.Namespace(**vars(args) | later), [*getattr(command, "INPUTS", ()), "plugin"]
    )

    from cliptune.progress import counting_warnings, show_messages

    show_messages()
    with counting_warnings(), ExitStack() as plugins:
        if paths := vars(args).pop("plugin"):
            from cliptune.engine.config.plugin_files import using_plugins

            plugins.enter_context(using_plugins(paths))
        try:
            return command.run(args) or 0
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise _out_of_memory(name, error) from error


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"Cannot use {error.filename}: {error.strerror}. Check that path."
    return str(error) if isinstance(error, CliptuneError | OSError) else _unexpected(error)


def _unexpected(error: Exception) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    what = f"{type(error).__name__}: {error} ({last.filename}, line {last.lineno})"
    details = "".join(traceback.format_exception(error))
    with suppress(CliptuneError):
        write_atomically(file := cache_dir() / "last-error.txt", details, durable=False)
        details = f"The traceback is in {file}."
    return (
        f"The command failed with {what}.\nThis is a fault in cliptune, or in a plugin if you use "
        f"one. Please report it. {details}"
    )


def _out_of_memory(command: str, error: Exception) -> CliptuneError:
    remedy = ", ".join(filter(None, ["Close other programs", LESS_MEMORY.get(command)]))
    if isinstance(error, MemoryError) or "CPUAllocator" in str(error):
        return CliptuneError(f"The computer ran out of memory. {remedy}.")
    return CliptuneError(f"The GPU ran out of memory. {remedy}. To use the CPU, add --device cpu.")


def _main_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="cliptune",
        usage="cliptune COMMAND [ARGUMENTS]",
        description=f"Adapts CLIP and SigLIP with few labels or none.\n\ncommands:\n{listing}",
        epilog="`cliptune COMMAND --help` describes a command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"cliptune {__version__}")
    return parser
