"""Run zero-shot CLIP, CoOp, TPT and TPT + CoOp on generated pictures, and print one table."""

import logging
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cliptune.report.table import table

from .arguments import positive

# The four words that TPT starts from, and a short schedule.
COOP_SETTINGS = ("TRAINER.COOP.CTX_INIT", "a photo of a", "OPTIM.MAX_EPOCH", 20)
# Crops and flips alone, as the paper has it for a shift in style.
TPT_SETTINGS = ("TRAINER.TPT.AUGMIX", False)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--backbone", default="toy", help="such as ViT-B/16 (default: toy)")
    parser.add_argument("--samples", type=positive, metavar="N", help="test only N pictures")
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="keep the run folders here")


def run(args: Namespace) -> None:
    from cliptune.engine.run.job import Job, run_job
    from cliptune.progress import show_messages

    if args.backbone == "toy":  # Too quick for progress bars to help.
        show_messages(logging.WARNING)
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.output_dir or Path(temporary)
        common = ("VERBOSE", False, "TEST.MAX_SAMPLES", args.samples or -1)
        for method, trainer, name, start, settings in (
            ("Zero-shot", "ZeroshotCLIP", "zero_shot", "", ()),
            ("CoOp, 16 shots", "CoOp", "coop", "", COOP_SETTINGS),
            ("TPT", "TPT", "tpt", "", TPT_SETTINGS),
            ("TPT + CoOp", "TPT", "tpt_coop", str(folder / "coop"), TPT_SETTINGS),
        ):
            print(f"Running {method}...", file=sys.stderr)
            job = Job(
                trainer,
                "toy",
                backbone=args.backbone,
                output_dir=str(folder / name),
                model_dir=start,
                overwrite=True,
                overrides=(*common, *settings),
            )
            results = run_job(job) or {}
            interval = "{:.1f} to {:.1f}".format(*results["accuracy_ci95"])
            rows.append((method, f"{results['accuracy']:.1f}", interval))

    print(table(["Method", "Accuracy (%)", "95% interval"], rows))
    print(
        f"\nThese are toy figures: {results['total']} generated sketches of "
        f"{results['num_classes']} shapes, with the backbone {args.backbone}.\n"
        "They show that the pipeline works, not how the methods compare on real photographs."
    )
