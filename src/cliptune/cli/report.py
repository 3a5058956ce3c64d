"""Make tables and plots from the finished runs under a folder."""

import argparse
from pathlib import Path

from cliptune.errors import CliptuneError

STYLES = ("terminal", "markdown", "csv", "latex")
PAIRED_HELP = "add each row's gain over the baseline, on the images that both saw"
COSTS = ("seconds_per_image", "peak_gigabytes")
METRICS = (
    *("accuracy", "top5_accuracy", "macro_f1", "ece"),
    *("worst_group_accuracy", "mean_group_accuracy"),
    *COSTS,
)


INPUTS = ("folder",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="searched at any depth")
    parser.add_argument(
        "--format", type=str.lower, choices=STYLES, default="terminal", help="what is printed"
    )
    parser.add_argument(
        "--metric", type=str.lower, choices=METRICS, default="accuracy", help="default: accuracy"
    )
    parser.add_argument(
        "--intervals", action="store_true", help="show each accuracy's 95%% confidence interval"
    )
    parser.add_argument("--paired", action="store_true", help=PAIRED_HELP)
    parser.add_argument(
        "--output-dir", type=Path, help="also write Markdown, CSV, LaTeX and the plots there"
    )
    parser.add_argument(
        "--html", action="store_true", help="of one run: write report.html, with its pictures"
    )
    parser.add_argument("--root", default="", help="for --html: where the pictures are now")


def run(args: argparse.Namespace) -> None:
    if args.html:
        from cliptune.classifier.fitting.report_page import write_run_report

        print(write_run_report(args.folder, args.output_dir or args.folder, args.root))
        return

    from cliptune.research.collect import collect_sheets
    from cliptune.research.gains import add_gains
    from cliptune.research.protocols.published import add_published
    from cliptune.research.rendering import render, write_report

    sheets = collect_sheets(args.folder)
    found = (entry.run.results.get(args.metric) for sheet in sheets for entry in sheet.entries)
    if all(value is None for value in found):
        source = "a run with CACHE.ENABLED False" if args.metric in COSTS else "data with groups"
        raise CliptuneError(
            f"No run under {args.folder} has a {args.metric}. Only {source} gives one."
        )
    add_published(sheets)
    if args.paired:
        add_gains(sheets)
    print(render(sheets, args.format, args.metric, args.intervals), end="")
    if args.output_dir:
        write_report(sheets, args.output_dir, args.metric, args.intervals)
