"""Compute PromptAlign's source statistics: image tokens' means and variances under a prompt."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_hardware, backbone_name, open_prompt

INPUTS = ("prompt",)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="RUN", help="a run folder or checkpoint, such as MaPLe's")
    parser.add_argument("--load-epoch", type=int, metavar="N", help="default: best, else last")
    parser.add_argument("--dataset-config-file", default="imagenet", help="default: imagenet")
    parser.add_argument("--root", default="", help="the data folder (default: $DATA, else ./data)")
    parser.add_argument("--backbone", help="default: that of the learned prompt, else ViT-B/16")
    parser.add_argument("--shots", type=int, default=-1, help="images a class (default: all)")
    folder = Path("output/features")
    parser.add_argument("--output-dir", type=Path, default=folder, help=f"default: {folder}")
    add_hardware(parser)


def run(args: Namespace) -> None:
    from cliptune.backbone import Precision
    from cliptune.engine.run.job import Job, build_config
    from cliptune.ranks import own_device
    from cliptune.research.source_statistics import write_statistics

    checkpoint, shots = open_prompt(args), ("DATASET.NUM_SHOTS", args.shots)
    job = Job("PromptAlign", args.dataset_config_file, root=args.root, overrides=shots)
    precision = Precision.choose(args.precision or "fp32", own_device(asked=args.device))
    backbone = backbone_name(args, checkpoint)
    files = write_statistics(build_config(job), checkpoint, backbone, precision, args.output_dir)
    print(*files, sep="\n")
