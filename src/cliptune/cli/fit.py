"""Make the best classifier for your own pictures: class folders, a CSV file, or no labels at all.

It encodes each picture once, and chooses a method by cross-validation on the training labels.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.report.table import table

from .arguments import add_classes, add_device, add_options, add_reject, positive, typed_labels

if TYPE_CHECKING:
    from cliptune.classifier.summary import FitSummary


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="FOLDER_OR_CSV")
    add_classes(parser, "the folders' names")
    add("--backbone", help="a name, folder or file (default: ViT-B/16)")
    add("--output", type=Path, default=Path("classifier"), help="a folder (default: classifier)")
    add("--shots", type=positive, metavar="N", help="use N labels a class, validation included")
    add("--methods", nargs="+", default=[], metavar="NAME", help="also try these, such as CoOp")
    add("--epochs", type=positive, default=50, metavar="N", help="of --methods (default: 50)")
    add("--templates", nargs="+", metavar="TEXT", help='default: "a photo of a {}."')
    add("--unlabelled", action="store_true", help="the subfolders are not classes")
    add_reject(parser)
    add("--seed", type=int, default=1, help="decides the shots and the folds (default: 1)")
    add_options(parser)
    add_device(parser)
    add("--overwrite", action="store_true", help="replace another classifier in --output")


def run(args: Namespace) -> None:
    from cliptune.backbone import DEFAULT_BACKBONE
    from cliptune.classifier.config import ModelConfig
    from cliptune.classifier.fit_folder import fit_into
    from cliptune.data.collection import read_inputs

    inputs = read_inputs(
        args.pictures.expanduser(), typed_labels(args), args.names, args.unlabelled
    )
    if args.shots:
        inputs = inputs.with_shots(args.shots, args.seed)
    options = dict(args.set) | ({"TEMPLATES": args.templates} if args.templates else {})
    backbone = args.backbone or DEFAULT_BACKBONE
    config = ModelConfig(
        inputs.classes, backbone, "Auto", options, args.seed, reject=args.reject or 0
    )
    methods = [name for word in args.methods for name in word.split(",") if name]
    folder = args.output.expanduser()
    summary, test = fit_into(
        folder, config, inputs, methods, args.epochs, args.overwrite, args.device
    )
    print(_describe(summary, test, len(inputs.classes.labels)))
    print(f"\nThe classifier is {folder}. Look at {folder / 'report.html'}.")


def _describe(summary: "FitSummary", test: dict[str, Any] | None, classes: int) -> str:
    rows = [
        (one.name, "not tried", "", "")
        if one.interval is None
        else (one.name, f"{one.accuracy:.1f}", _between(one.interval), f"{one.log_loss:.3f}")
        for one in summary.candidates
    ]
    header = ["Candidate", "Held out (%)", "95% interval", "Log loss"]
    lines = [table(header, rows), ""] if rows else []
    lines.append(f"Chosen: {summary.chosen}")
    if (estimate := summary.estimate) and estimate.interval:
        covered = classes - len(summary.uncovered)
        scope = f" on {covered:,} of the {classes:,} classes" if summary.uncovered else ""
        lines.append(
            f"Estimate{scope}: {estimate.accuracy:.1f}% ({_between(estimate.interval)}), from "
            f"{len(summary.pictures):,} pictures, each held out from the choice too"
        )
    if test:
        interval = _between(test["accuracy_ci95"])
        lines.append(
            f"Test split: {test['accuracy']:.1f}% ({interval}), of {test['total']:,} pictures"
        )
    return "\n".join([*lines, *summary.notes])


def _between(interval: tuple[float, float]) -> str:
    return "{:.1f} to {:.1f}".format(*interval)
