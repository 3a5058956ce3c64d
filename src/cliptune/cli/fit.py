"""Make the best classifier for your own pictures: class folders, a CSV file, or no labels at all.

It encodes each picture once, and chooses a method by cross-validation on the training labels.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.errors import unknown_name
from cliptune.report.table import table

from .arguments import (
    NUMBER_FORMATS,
    add_hardware,
    add_head_arguments,
    add_reject,
    add_templates,
    head_config,
    positive,
    share,
    typed_labels,
)

if TYPE_CHECKING:
    from cliptune.classifier.summary import FitSummary, Score

INPUTS = ("pictures", "pool", "names")
PRIOR_HELP = "the classes' shares: even (the default), labelled, pool, or a file of class,share"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    several: dict[str, Any] = {"action": "append", "default": []}
    add("pictures", type=Path, metavar="FOLDER_OR_CSV", help="class folders, or a table of labels")
    add("--pool", type=Path, metavar="FOLDER", help="pictures without labels", **several)
    add("--output", type=Path, default=Path("classifier"), help="a folder (default: classifier)")
    add("--overwrite", action="store_true", help="replace another classifier in --output")
    add_head_arguments(parser, "the folders' names")
    add("--unlabelled", action="store_true", help="the subfolders are not classes")
    add("--prior", default="even", help=PRIOR_HELP)
    words = "set a class's threshold for this {}, such as defect=0.95".format
    add("--recall", type=_goal, metavar="CLASS=SHARE", help=words("recall"), **several)
    either = f"{words('precision')}; or the encoders' number format: {', '.join(NUMBER_FORMATS)}"
    add("--precision", dest="precisions", type=_precision, metavar="GOAL", help=either, **several)
    add_reject(parser)
    add("--shots", type=positive, metavar="N", help="use N labels a class, validation included")
    add("--methods", nargs="+", default=[], metavar="NAME", help="also try trained ones, like CoOp")
    add("--epochs", type=positive, default=50, metavar="N", help="of --methods (default: 50)")
    add_templates(parser)
    parser.set_defaults(seed=1)
    add_hardware(parser, with_precision=False)


def run(args: Namespace) -> None:
    from cliptune.classifier.decision import Decision
    from cliptune.classifier.fit_folder import fit_into
    from cliptune.data.collection import read_inputs
    from cliptune.data.manifest import Reading

    goals = dict(one for one in args.precisions if one not in NUMBER_FORMATS)
    args.precision = next((one for one in args.precisions if one in NUMBER_FORMATS), None)
    decision = Decision(_prior(args.prior), dict(args.recall), goals)
    reading = Reading(typed_labels(args), multi_label=args.multi_label)
    inputs = read_inputs(args.pictures.expanduser(), reading, args.names, args.unlabelled)
    if args.shots:
        inputs = inputs.with_shots(args.shots, args.seed)
    inputs = inputs.with_pool([folder.expanduser() for folder in args.pool])
    config = replace(head_config(args, inputs.classes), reject=args.reject or 0, decision=decision)
    methods = [name for word in args.methods for name in word.split(",") if name]
    folder = args.output.expanduser()
    summary, test = fit_into(
        folder, config, inputs, methods, args.epochs, args.overwrite, args.device
    )
    print(_describe(summary, test, len(inputs.classes.labels)))
    print(f"\nThe classifier is {folder}. Look at {folder / 'report.html'}.")


def _goal(text: str) -> tuple[str, float]:
    """With no class, it is for every one."""
    label, _, value = text.rpartition("=")
    return label.strip(), share(value.strip())


def _precision(text: str) -> str | tuple[str, float]:
    """The word has two meanings in this field, and the value tells which is meant."""
    return text.lower() if text.lower() in NUMBER_FORMATS else _goal(text)


def _prior(typed: str) -> str | dict[str, float]:
    from cliptune.classifier.decision import PRIORS
    from cliptune.data.shares import read_shares

    if (word := typed.lower().replace("labeled", "labelled")) in PRIORS:
        return word
    if not (file := Path(typed).expanduser()).is_file():
        raise unknown_name("prior", typed, PRIORS, "Or give a file with each class's share.")
    return read_shares(file)


def _describe(summary: "FitSummary", test: dict[str, Any] | None, classes: int) -> str:
    lines = [_candidates(summary.candidates), ""] if summary.candidates else []
    lines.append(f"Chosen: {summary.chosen}")
    if (estimate := summary.estimate) and estimate.interval:
        covered = classes - len(summary.uncovered)
        scope = f" on {covered:,} of the {classes:,} classes" if summary.uncovered else ""
        figures = _figures(estimate.accuracy, estimate.interval, estimate.mean_average_precision)
        lines.append(
            f"Estimate{scope}: {figures}, from {len(summary.pictures):,} pictures, each held out "
            "from the choice too"
        )
    if test:
        figures = _figures(
            test["accuracy"], test["accuracy_ci95"], test.get("mean_average_precision")
        )
        lines.append(f"Test split: {figures}, of {test['total']:,} pictures")
    return "\n".join([*lines, *map(str, summary.thresholds), *summary.notes])


def _candidates(scores: "Sequence[Score]") -> str:
    """A column that is empty is left out."""
    columns = {
        "Candidate": [one.name for one in scores],
        "Held out (%)": [_rounded(one.accuracy, 1) for one in scores],
        "95% interval": [_between(one.interval) if one.interval else "" for one in scores],
        "Mean AP (%)": [_rounded(one.mean_average_precision, 1) for one in scores],
        "Log loss": [_rounded(one.log_loss, 3) or "not tried" for one in scores],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    return table(list(shown), zip(*shown.values(), strict=True))


def _figures(accuracy: Any, interval: tuple[float, float], precision: float | None) -> str:
    text = f"{accuracy:.1f}% ({_between(interval)})"
    if precision is None:
        return text
    return f"{text} with every label right, and a mean average precision of {precision:.1f}%"


def _rounded(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _between(interval: tuple[float, float]) -> str:
    return "{:.1f} to {:.1f}".format(*interval)
