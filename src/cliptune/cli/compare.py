"""Count the images that run B fixed and broke against run A, and test the difference."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="RUN_A", help="the baseline's run folder")
    parser.add_argument("second", type=Path, metavar="RUN_B", help="a run on the same images")
    parser.add_argument("--json", action="store_true", help="print JSON, with each class's gain")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the per-class gain")


def run(args: argparse.Namespace) -> None:
    import json

    from cliptune.report.formats import render_comparison
    from cliptune.report.paired import compare_runs

    comparison = compare_runs(args.first, args.second)
    for note in comparison.notes:
        logger.warning("%s", note)
    if args.json:
        groups = {group: part.summary() for group, part in comparison.by_group().items()}
        classes = [{"name": name, "gain": gain} for name, gain in comparison.class_gains()]
        summary = comparison.summary() | {"per_group": groups, "per_class": classes}
        print(json.dumps(summary, indent=2))
    else:
        print(render_comparison(comparison, str(args.first), str(args.second)))
    if args.plot:
        from cliptune.report.plots import write_class_gain_plot

        write_class_gain_plot(comparison, args.plot)
