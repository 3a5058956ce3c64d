"""Train or evaluate a method on a dataset, with CoOp's flags and then KEY VALUE overrides."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import fields

from cliptune.errors import CliptuneError

from .arguments import add_approximate, add_hardware, hardware_settings

INPUTS = ("model_dir",)
# The flags that are just another way to set a key.
_KEY_FLAGS = {
    "source_domains": "DATASET.SOURCE_DOMAINS",
    "target_domains": "DATASET.TARGET_DOMAINS",
    "transforms": "INPUT.TRANSFORMS",
    "head": "MODEL.HEAD.NAME",
    "approximate": "APPROXIMATE.ENABLED",
}


def add_arguments(parser: ArgumentParser) -> None:
    def add(flag: str, metavar: str, text: str) -> None:
        parser.add_argument(flag, metavar=metavar, default="", help=text)

    add("--trainer", "NAME", "the method; `cliptune list` shows them")
    add("--dataset-config-file", "FILE", "a YAML file, or a bundled one's name such as caltech101")
    add("--config-file", "FILE", "the method's settings (default: its published recipe)")
    add("--root", "DIR", "where the datasets are (default: $DATA, else ./data)")
    add("--backbone", "NAME", "a name, folder or file (default: ViT-B/16 for most methods)")
    add("--output-dir", "DIR", "default: output/DATASET/TRAINER/BACKBONE/seedN")
    add("--model-dir", "PATH", "a run folder or checkpoint to evaluate or to start from")
    add("--resume", "DIR", "go on from another folder's last epoch")
    parser.add_argument("--load-epoch", type=int, metavar="N", help="default: best, else last")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 1")
    parser.add_argument("--eval-only", action="store_true", help="do not train")
    parser.add_argument("--no-train", action="store_true", help="only build the trainer")
    parser.add_argument("--overwrite", action="store_true", help="start the run folder afresh")
    add_approximate(parser)
    add_hardware(parser)
    parser.add_argument("--transforms", nargs="+", metavar="NAME", help="training augmentations")
    parser.add_argument(
        "--source-domains", nargs="+", metavar="NAME", help="default: all but the targets"
    )
    parser.add_argument(
        "--target-domains", nargs="+", metavar="NAME", help="default: all but the sources"
    )
    parser.add_argument("--head", help=SUPPRESS)
    parser.add_argument("--tpt", action="store_true", help=SUPPRESS)  # PromptAlign's scripts.
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="such as OPTIM.LR 0.001")


def run(args: Namespace) -> None:
    from cliptune.engine.run.job import Job, run_job

    if args.tpt and args.trainer != "PromptAlign":
        raise CliptuneError("--tpt is for PromptAlign alone. For TPT, give --trainer TPT.")
    given = vars(args)
    from_flags = [
        part for flag, key in _KEY_FLAGS.items() if given[flag] for part in (key, given[flag])
    ]
    from_flags += [part for pair in hardware_settings(args).items() for part in pair]
    given["overrides"] = [*from_flags, *args.overrides]
    run_job(Job(**{field.name: given[field.name] for field in fields(Job)}))
