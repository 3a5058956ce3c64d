"""Run one of the papers' tables, or a protocol of your own, and report it."""

import argparse
import re
from pathlib import Path
from typing import Any

from .arguments import (
    add_approximate,
    add_hardware,
    hardware_settings,
    override_pairs,
    positive,
)
from .report import PAIRED_HELP

CONFIG_KEY = re.compile(r"USE_CUDA|DEVICE|VERBOSE|[A-Z_]+(\.[A-Z][A-Z0-9_]*)+")


class _List(argparse.Action):
    """Takes the words up to the next flag or KEY VALUE override."""

    def __call__(self, parser: Any, args: Any, words: Any, flag: str | None = None) -> None:
        end = next((i for i, word in enumerate(words) if CONFIG_KEY.fullmatch(word)), len(words))
        setattr(args, self.dest, [*getattr(args, self.dest), *words[:end]])
        args.trailing = [*args.trailing, *words[end:]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("protocol", help="a name from `cliptune list`, or a YAML file")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for every run")
    parser.set_defaults(trailing=[])
    for name, meaning in {
        "method": "only these rows, named as in the table or by their trainer",
        "dataset": "test on these datasets",
        "seed": "use these seeds",
        "backbone": "use these backbones",
    }.items():
        flags = f"--{name}s", f"--{name}"
        parser.add_argument(
            *flags, nargs="+", action=_List, default=[], metavar=name.upper(), help=meaning
        )
    parser.add_argument("--max-samples", type=positive, metavar="N", help="test on N images a run")
    parser.add_argument("--root", default="", help="the data folder (default: $DATA, else ./data)")
    parser.add_argument(
        "--output-dir", type=Path, default=Path("output/reproduce"), help="default: %(default)s"
    )
    add_approximate(parser)
    add_hardware(parser)
    parser.add_argument("--paired", action="store_true", help=PAIRED_HELP)
    parser.add_argument("--overwrite", action="store_true", help="start the chosen runs afresh")
    parser.add_argument(
        "--dry-run", action="store_true", help="print the command of each run, and run nothing"
    )


def run(args: argparse.Namespace) -> None:
    from cliptune.research.protocols.reading import (
        dataset_config,
        names,
        read_protocol,
        seed_numbers,
    )

    protocol = read_protocol(args.protocol)
    datasets = list(dict.fromkeys(map(dataset_config, names(args.datasets))))
    overrides = hardware_settings(args) | override_pairs([*args.overrides, *args.trailing])
    if args.approximate:
        overrides["APPROXIMATE.ENABLED"] = "True"
    if args.max_samples:
        overrides["TEST.MAX_SAMPLES"] = str(args.max_samples)

    from cliptune.research.protocols.reproduction import Reproduction

    reproduction = Reproduction(
        protocol,
        args.output_dir,
        root=args.root,
        overwrite=args.overwrite,
        paired=args.paired,
        overrides=overrides,
        methods=args.methods,
        backbones=names(args.backbones),
        datasets=datasets,
        seeds=seed_numbers(args.seeds),
    )
    print(reproduction.preview() if args.dry_run else reproduction.run(), end="")
