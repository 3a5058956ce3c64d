"""Time the fast path beside the plain one, the bare image encoder and transformers.

The default cases take about five minutes on two CPU cores, and --all about an hour.
"""

import json
import logging
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError, unknown_name

from .arguments import NUMBER_FORMATS, positive

if TYPE_CHECKING:
    from cliptune.research.benchmark.timing import Measurement

logger = logging.getLogger(__name__)

LEGEND = """\
Fast is cliptune with the feature cache off. Floor is open_clip's image encoder on 64 views.
Plain is the original's work through open_clip, in chunks of classes so that it fits in memory.
In parentheses: the least and the most of a ratio, over the turns.
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="such as tpt-rn50-200 (default: a few)"
    )
    parser.add_argument("--all", action="store_true", help="every case")
    parser.add_argument(
        "--gpu", action="store_true", help="check the GPU's answers against the CPU's, then time it"
    )
    parser.add_argument("--repeats", type=positive, default=3, metavar="N", help="default: 3")
    parser.add_argument(
        "--precision",
        "--prec",
        dest="prec",
        choices=NUMBER_FORMATS,
        default="fp32",
        help="default: fp32",
    )
    parser.add_argument("--toy", action="store_true", help="only check that the cases run")
    parser.add_argument("--json", action="store_true", help="print one JSON object a case")


def run(args: Namespace) -> None:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from dataclasses import asdict
    from multiprocessing import get_context

    import torch

    from cliptune.backbone import Precision
    from cliptune.backbone.precision import processor_name
    from cliptune.ranks import own_device
    from cliptune.research.benchmark.cases import CASES, GPU_CASES, QUICK_CASES, measure

    for name in args.cases:
        if name not in CASES:
            raise unknown_name("case", name, CASES)
    hardware = (
        torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else f"{torch.get_num_threads()} threads of {processor_name()} "
        f"({torch.backends.cpu.get_cpu_capability()})"
    )
    precision = Precision.choose(args.prec, own_device(use_cuda=True)).name
    weights = "the toy's size, so the times mean nothing" if args.toy else "full size"
    setting = f"torch {torch.__version__}, {precision}, {hardware}; random weights of {weights}"
    if not args.json:
        print(f"{setting}.\nMedians of {args.repeats}; what is slow is timed once.")
        print(LEGEND, flush=True)
    if args.gpu:
        _check_gpu(args.prec, args.toy)
    for name in args.cases or (CASES if args.all else GPU_CASES if args.gpu else QUICK_CASES):
        logger.info("Measuring %s...", name)
        # A process for each case, so that its peak memory is its own.
        try:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                result = pool.submit(measure, name, args.repeats, args.prec, args.toy).result()
        except BrokenExecutor as error:
            raise CliptuneError(
                f"The case {name} was killed, probably for want of memory. Name the others."
            ) from error
        except CliptuneError as error:
            if args.cases:
                raise
            logger.warning("The case %s is left out: %s", name, error)
            continue
        record = json.dumps(
            {"case": name, "setting": setting, "seconds": result.seconds, **asdict(result)}
        )
        print(record if args.json else _describe(name, result), flush=True)


def _check_gpu(prec: str, toy: bool) -> None:
    import torch

    from cliptune.research.benchmark.agreement import agreements

    if not (torch.cuda.is_available() or toy):
        raise CliptuneError("PyTorch sees no GPU. Leave --gpu out, or install its CUDA build.")
    failed = []
    for check in agreements(prec):
        verdict = "agrees" if check.passed else "DIFFERS"
        logger.info("%s: %s, to %.1e of its spread.", check.name, verdict, check.difference)
        failed += [check.name] * (not check.passed)
    if failed:
        raise CliptuneError(f"The GPU's results are not the CPU's: {', '.join(failed)}.")


def _describe(name: str, result: "Measurement") -> str:
    def ratio(path: str, other: str, form: str = ".2f") -> str:
        middle, least, most = result.ratio(path, other)
        return f"{middle:{form}}" + (f" ({least:{form}} to {most:{form}})" if least < most else "")

    peak = f", peak {result.peak_gigabytes:.2f} GB" if result.peak_gigabytes else ""
    lines = [f"{name}: {result.what}", f"  fast: {result.seconds['fast']:.3f} s{peak}"]
    for path, time in result.seconds.items():
        if path == "floor" or path.endswith("tower"):
            lines.append(f"  {path}: {time:.3f} s; fast takes {ratio('fast', path)} times that")
        elif path == "zero-shot":
            lines.append(
                f"  zero-shot, extrapolated: {time:.0f} s; fast adds {ratio('fast', path, '.1%')}"
            )
        elif path == "cached":
            lines.append(
                f"  on cached views: {time:.3f} s; {ratio('fast', path, '.1f')} times faster"
            )
        elif path != "fast":
            lines.append(
                f"  {path}: {time:.3f} s; fast is {ratio(path, 'fast', '.1f')} times faster"
            )
    return "\n".join(lines)
