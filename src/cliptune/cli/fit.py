"""Make the best classifier for your own pictures: class folders, a CSV file, or no labels at all.

It encodes each picture once, and chooses a method by cross-validation on the training labels.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cliptune.report.table import table

from .arguments import (
    add_exclude,
    add_goals,
    add_hardware,
    add_head_arguments,
    add_templates,
    head_config,
    model_for,
    positive,
    typed_goals,
    typed_labels,
)

INPUTS = ("pictures", "pool", "names")
LINEAR = {"ENCODER": "none", "MIDDLE_BLOCKS": False, "KERNEL": False}

Record = dict[str, Any]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    several: dict[str, Any] = {"action": "append", "default": []}
    add("pictures", type=Path, metavar="FOLDER_OR_CSV", help="class folders, or a table of labels")
    add("--pool", type=Path, metavar="FOLDER", help="pictures without labels", **several)
    add_exclude(parser)
    add("--output", type=Path, default=Path("classifier"), help="a folder (default: classifier)")
    add("--overwrite", action="store_true", help="replace another classifier in --output")
    add_head_arguments(parser, "the folders' names")
    add("--unlabelled", action="store_true", help="the subfolders are not classes")
    add_goals(parser)
    add("--linear", action="store_true", help="only what a matrix can hold, or a run can load")
    add("--shots", type=positive, metavar="N", help="use N labels a class, validation included")
    add("--methods", nargs="+", default=[], metavar="NAME", help="also try trained ones, like CoOp")
    add("--epochs", type=positive, default=50, metavar="N", help="of --methods (default: 50)")
    add_templates(parser)
    parser.set_defaults(seed=1)
    add_hardware(parser)


def run(args: Namespace) -> None:
    from cliptune.classifier.fitting.folder import fit_into
    from cliptune.data.collection import read_inputs
    from cliptune.data.tables.manifest import Reading

    reading = Reading(typed_labels(args), multi_label=args.multi_label)
    two = None if args.normal is None else head_config(args).classes
    source = args.pictures.expanduser()
    inputs = read_inputs(source, reading, args.names, args.unlabelled, args.exclude, args.normal)
    if args.shots:
        inputs = inputs.with_shots(args.shots, args.seed)
    inputs = inputs.with_pool([folder.expanduser() for folder in args.pool], args.exclude)
    inputs, config = inputs.against(two) if two else inputs, head_config(args, inputs.classes)
    options = config.options | (LINEAR if args.linear else {})
    model = model_for(args, replace(config, options=options, goals=typed_goals(args, config)))
    methods = [name for word in args.methods for name in word.split(",") if name]
    folder = args.output.expanduser()
    print(_describe(fit_into(folder, model, inputs, methods, args.epochs, args.overwrite)))
    print(f"\nThe classifier is {folder}. Look at {folder / 'report.html'}.")


def _describe(results: Record) -> str:
    lines = [_candidates(results["candidates"]), ""] if results["candidates"] else []
    lines.append(f"Chosen: {results['chosen']}")
    if estimate := results["estimate"]:
        classes, uncovered = results["num_classes"], len(results["uncovered"])
        scope = f" on {classes - uncovered:,} of the {classes:,} classes" if uncovered else ""
        lines.append(
            f"Estimate{scope}: {_figures(estimate, estimate['interval'])}, from "
            f"{results['held_out']:,} pictures, each held out from the choice too"
        )
    if test := results["test"]:
        test = test | test.get("whole_rule", {})
        figures = _figures(test, test["accuracy_ci95"])
        unknown = (
            f", of which {test['unknown']:,} are answered unknown" if "unknown" in test else ""
        )
        lines.append(f"Test split: {figures}, of {test['total']:,} pictures{unknown}")
    thresholds = [one["text"] for one in results["thresholds"]]
    return "\n".join([*lines, *thresholds, *results["remarks"], *results["notes"]])


def _candidates(scores: Sequence[Record]) -> str:
    """A column that is empty is left out."""
    columns = {
        "Candidate": [one["name"] for one in scores],
        "Held out (%)": [_rounded(one["accuracy"], 1) for one in scores],
        "95% interval": [_between(one["interval"]) if one["interval"] else "" for one in scores],
        "Mean AP (%)": [_rounded(one["mean_average_precision"], 1) for one in scores],
        "Log loss": [_rounded(one["log_loss"], 3) or "not tried" for one in scores],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    return table(list(shown), zip(*shown.values(), strict=True))


def _figures(score: Record, interval: tuple[float, float]) -> str:
    text = f"{score['accuracy']:.1f}% ({_between(interval)})"
    if (precision := score.get("mean_average_precision")) is None:
        return text
    return f"{text} with every label right, and a mean average precision of {precision:.1f}%"


def _rounded(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _between(interval: tuple[float, float]) -> str:
    return "{:.1f} to {:.1f}".format(*interval)
