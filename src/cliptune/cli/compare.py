"""Count the images that run B fixed and broke against run A, and test the difference."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from cliptune.report.table import Table, table
from cliptune.report.wording import printable

logger = logging.getLogger(__name__)

INPUTS = ("first", "second")
LEGEND = "Fixed: wrong in A, right in B. Broken: the reverse. p: McNemar's exact test, two-sided."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="RUN_A", help="the baseline's run folder")
    parser.add_argument("second", type=Path, metavar="RUN_B", help="a run on the same images")
    parser.add_argument("--json", action="store_true", help="print JSON, with each class's gain")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the per-class gain")


def run(args: argparse.Namespace) -> None:
    from cliptune.research.gains import gain_cells
    from cliptune.research.paired import compare_runs

    comparison = compare_runs(args.first, args.second)
    for note in comparison.notes:
        logger.warning("%s", note)
    groups = {group: part.gain for group, part in comparison.by_group().items()}
    if args.json:
        summary = _summary(comparison.gain) | {
            "per_group": {group: _summary(gain) for group, gain in groups.items()},
            "per_class": [{"name": name, "gain": gain} for name, gain in comparison.class_gains()],
        }
        print(json.dumps(summary, indent=2))
    else:
        found = Table.of_records(
            [
                {"": name, **gain_cells(gain, "A", "B"), "p": f"{gain.p_value:.3g}"}
                for name, gain in [("All", comparison.gain), *groups.items()]
            ]
        )
        print(f"A: {printable(str(args.first))}\nB: {printable(str(args.second))}\n")
        print(f"{table(found.header, found.rows)}\n\n{LEGEND}")
    if args.plot:
        from cliptune.research.plots import write_class_gain_plot

        write_class_gain_plot(comparison, args.plot)


def _summary(gain: Any) -> dict[str, Any]:
    return {
        "images": gain.images,
        "accuracy_a": gain.accuracies[0],
        "accuracy_b": gain.accuracies[1],
        "fixed": gain.fixed,
        "broken": gain.broken,
        "gain": gain.points.value,
        "gain_ci95": gain.points[1:],
        "p_value": gain.p_value,
    }
