"""Ask whether a test-time method works, what it keeps, and what its bias and its cost are."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from pathlib import Path

from .arguments import (
    add_approximate,
    add_hardware,
    hardware_settings,
    override_pairs,
    positive,
)

INPUTS = ("model_dirs",)
QUESTIONS = ("tuning", "kept", "labels", "bias", "cost")


def _numbers(text: str) -> list[int]:
    return [positive(word.strip()) for word in text.split(",") if word.strip()]


def _questions(text: str) -> list[str]:
    names = [word.strip().lower() for word in text.split(",")]
    if not set(names) <= set(QUESTIONS):
        raise ArgumentTypeError(f"choose from {','.join(QUESTIONS)}")
    return [name for name in QUESTIONS if name in names]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--dataset-config-file", required=True, metavar="FILE", help="such as ucf101, or folder")
    add("--backbone", default="ViT-B/16", help="a name, folder or file (default: %(default)s)")
    add("--method", default="TPT", help="any method without labels, yours too (default: TPT)")
    add(
        "--model-dir",
        dest="model_dirs",
        action="append",
        default=[],
        metavar="RUN",
        help="a learned prompt; may be repeated",
    )
    add("--members", type=positive, default=3, metavar="N", help="of its ensemble (default: 3)")
    add("--root", default="", metavar="DIR", help="where the datasets are (default: $DATA)")
    add("--output-dir", type=Path, default=Path("output/study"), help="default: %(default)s")
    add("--seed", type=int, default=1, help="default: 1")
    add("--max-samples", type=positive, metavar="N", help="test on N images")
    add("--side-samples", type=positive, metavar="N", help="on fewer, for the cue and the cost")
    add("--questions", type=_questions, default=QUESTIONS, help=f"default: {','.join(QUESTIONS)}")
    add("--ensemble", default="openai7", help="its templates: openai7 (default), openai80, a file")
    add(
        "--shots", type=_numbers, default="1,2,4,8,16", help="labels a class (default: %(default)s)"
    )
    add("--views", type=_numbers, default="8,16,32", help="for the cost (default: %(default)s)")
    add("--steps", type=_numbers, default="2", help="for the cost (default: %(default)s)")
    add("--overwrite", action="store_true", help="make its runs afresh, as after editing a method")
    add_approximate(parser)
    add_hardware(parser)
    add("overrides", nargs="*", metavar="KEY VALUE", help="such as TRAINER.TPT.N_VIEWS 32")


def run(args: Namespace) -> None:
    from cliptune.report.wording import printable
    from cliptune.research.study.conduct import PAGE_FILE, conduct
    from cliptune.research.study.plan import Study

    settings: dict = hardware_settings(args) | override_pairs(args.overrides)
    settings |= {"TEST.MAX_SAMPLES": args.max_samples} if args.max_samples else {}
    settings |= {"APPROXIMATE.ENABLED": True} if args.approximate else {}
    given: dict = dict(vars(args), output_dir=args.output_dir.expanduser(), settings=settings)
    study = Study(**{field.name: given[field.name] for field in fields(Study) if field.init})
    for section in conduct(study, args.questions):
        print(f"{section.question}\n  {printable(section.finding)}\n")
    print(study.output_dir / PAGE_FILE)
