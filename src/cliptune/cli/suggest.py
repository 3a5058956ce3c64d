"""Choose the pictures that are most worth labelling, and add a row for each to a CSV file.

Fill in its column `class`, and give the file to `cliptune fit`, with the folder as --pool.
"""

import logging
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError

from .arguments import (
    SIGLIP,
    add_exclude,
    add_hardware,
    add_head_arguments,
    head_config,
    model_for,
    positive,
    stored_config,
)

if TYPE_CHECKING:
    from cliptune.classifier.model.config import ModelConfig

logger = logging.getLogger(__name__)

INPUTS = ("pictures", "classifier", "names")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="FOLDER", help="the pictures to choose from")
    add(
        "--count",
        type=positive,
        metavar="N",
        help="how many (default: 24, or 100 at random; up to 5,000)",
    )
    add("--output", type=Path, help="the CSV file (default: labels.csv, or checked.csv)")
    add("--random", action="store_true", help="draw the sample for `predict --checked` instead")
    add("--classifier", metavar="PATH", help="`fit`'s output: suggest what it is unsure of")
    add_head_arguments(parser, "the classifier's; with none there is no guess")
    add_exclude(parser)
    add_hardware(parser)


def run(args: Namespace) -> None:
    from cliptune.classifier.project import MAX_SUGGESTIONS, suggest
    from cliptune.data.collection import pictures_in
    from cliptune.data.labels.sheet import locked
    from cliptune.data.labels.suggestions_file import SuggestionsFile
    from cliptune.report.runs import RESULTS_FILE, read_results

    from .counts import draw_sample

    args.count = args.count or (100 if args.random else 24)
    args.output = args.output or Path("checked.csv" if args.random else "labels.csv")
    if args.count > MAX_SUGGESTIONS:
        raise CliptuneError(
            f"--count is at most {MAX_SUGGESTIONS:,}. Label some, fit, and ask again."
        )
    if (output := args.output.expanduser()).suffix.lower() != ".csv":
        raise CliptuneError(f"--output {output} is not a CSV file. Give one such as labels.csv.")
    config = stored_config(args) if args.classifier else head_config(args)
    if args.random:
        return draw_sample(args, config, output)
    pictures = pictures_in(args.pictures.expanduser(), args.exclude)
    model, fit = model_for(args, config), Path(args.classifier or "").expanduser()
    results = read_results(fit) if args.classifier and (fit / RESULTS_FILE).is_file() else {}
    with locked(output):
        listed = SuggestionsFile(output, pictures, results).pictures
        model.check()
        suggestions = suggest(model, pictures, args.count, listed)
        # Encoding takes a while, and more may have been filled in.
        file = SuggestionsFile(output, pictures, results)
        earlier = f", and {file.empty:,} earlier ones are still empty" if file.empty else ""
        file.save_with((one, why, said.name if said else None) for one, why, said in suggestions)
    if len(suggestions) < args.count:
        logger.warning(
            "There are only %d more to suggest. The other pictures have "
            "a row or a label already, or are copies of such.",
            len(suggestions),
        )
    print(f"{args.output} has {len(suggestions):,} new rows{earlier}. Fill in the column `class`.")
    if not args.classifier:
        print(f"Then: {_first_fit(args, config)}")
    elif file.is_source:
        print("Then give the same `cliptune fit` as before, with --overwrite.")
    else:
        print(f"It also has {file.carried:,} labels that {args.classifier} was made from.")
        print(f"Then fit it as you did those: {_first_fit(args, config)}")


def _first_fit(args: Namespace, config: "ModelConfig") -> str:
    words = ["cliptune", "fit", str(args.output)]
    words += ["--normal", config.normal] if config.normal else ["--pool", str(args.pictures)]
    for flag in ("classes", "names", "encoder"):
        given = vars(args)[flag]
        words += [f"--{flag}", *([given] if isinstance(given, str) else given)] if given else []
    words += ["--backbone", config.backbone] * (config.backbone.partition("@")[0] != SIGLIP)
    words += ["--output", args.classifier, "--overwrite"] if _is_folder(args.classifier) else []
    return shlex.join(words + [f"--{flag.replace('_', '-')}" for flag in config.task.flags])


def _is_folder(classifier: str | None) -> bool:
    return bool(classifier and Path(classifier).expanduser().is_dir())
