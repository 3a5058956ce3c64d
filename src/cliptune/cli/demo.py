"""Run zero-shot CLIP, CoOp, TPT and TPT + CoOp on generated pictures, and print one table."""

import logging
import shlex
import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cliptune.report.table import table

from .arguments import add_hardware, hardware_settings, positive

# The four words that TPT starts from, and a short schedule.
COOP_SETTINGS = ("TRAINER.COOP.CTX_INIT", "a photo of a", "OPTIM.MAX_EPOCH", 20)
# Crops and flips alone, as the paper has it for a shift in style.
TPT_SETTINGS = ("TRAINER.TPT.AUGMIX", False)
NEXT_STEPS = """
{heading}
  To label your own pictures:  cliptune label FOLDER --classes cat dog
  To fit to class folders:     cliptune fit FOLDER
  To run a paper's method:     cliptune train --trainer CoOp --dataset-config-file caltech101"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--backbone", default="toy", help="such as ViT-B/16 (default: toy)")
    parser.add_argument("--samples", type=positive, metavar="N", help="test only N pictures")
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="keep the run folders here")
    add_hardware(parser)


def run(args: Namespace) -> None:
    from cliptune.engine.run.job import Job, run_job
    from cliptune.progress import show_messages

    if args.backbone == "toy":  # Too quick for progress bars to help.
        show_messages(logging.WARNING)
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.output_dir or Path(temporary)
        common: tuple[object, ...] = ("VERBOSE", False, "TEST.MAX_SAMPLES", args.samples or -1)
        common += tuple(part for pair in hardware_settings(args).items() for part in pair)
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
    print(NEXT_STEPS.format(heading=_heading()))


def _heading() -> str:
    """The demo's script makes an environment that the user's shell knows nothing of."""
    if shutil.which("cliptune"):
        return "Next:"
    return f"Next, after `source {shlex.quote(str(Path(sys.prefix, 'bin/activate')))}`:"
