"""Time the fast path beside the plain one and the bare image encoder, on full-size random weights.

All cases together take over an hour on two CPU cores.
"""

import json
import logging
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError, unknown_name

from .arguments import positive

if TYPE_CHECKING:
    from cliptune.benchmark.cases import Measurement

logger = logging.getLogger(__name__)

LEGEND = """\
Fast is cliptune with the feature cache off. Floor is open_clip's image encoder on 64 views.
Plain is the original's work through open_clip, in chunks of classes so that it fits in memory.
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="such as tpt-rn50-200 (default: all)"
    )
    parser.add_argument("--repeats", type=positive, default=3, metavar="N", help="default: 3")
    parser.add_argument("--prec", choices=("fp32", "fp16", "bf16"), default="fp32")
    parser.add_argument("--toy", action="store_true", help="only check that the cases run")
    parser.add_argument("--json", action="store_true", help="print one JSON object a case")


def run(args: Namespace) -> None:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from dataclasses import asdict
    from multiprocessing import get_context

    import torch

    from cliptune.backbone import Precision
    from cliptune.benchmark.cases import CASES, measure
    from cliptune.engine.run.ranks import own_device

    for name in args.cases:
        if name not in CASES:
            raise unknown_name("case", name, CASES)
    hardware = (
        torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else f"{torch.get_num_threads()} CPU threads ({torch.backends.cpu.get_cpu_capability()})"
    )
    precision = Precision.choose(args.prec, own_device(use_cuda=True)).name
    weights = "the toy's size, so the times mean nothing" if args.toy else "full size"
    setting = f"torch {torch.__version__}, {precision}, {hardware}; random weights of {weights}"
    if not args.json:
        print(f"{setting}.\nMedians of {args.repeats}; what takes over a minute is timed once.")
        print(LEGEND, flush=True)
    for name in args.cases or CASES:
        logger.info("Measuring %s...", name)
        # A process for each case, so that its peak memory is its own.
        try:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                result = pool.submit(measure, name, args.repeats, args.prec, args.toy).result()
        except BrokenExecutor as error:
            raise CliptuneError(
                f"The case {name} was killed, probably for want of memory. Name the others."
            ) from error
        record = json.dumps({"case": name, "setting": setting, **asdict(result)})
        print(record if args.json else _describe(name, result), flush=True)


def _describe(name: str, result: "Measurement") -> str:
    fast = result.seconds["fast"]
    lines = [f"{name}: {result.what}", f"  fast: {fast:.3f} s, peak {result.peak_gigabytes:.2f} GB"]
    for path, time in result.seconds.items():
        if path == "floor":
            lines.append(f"  floor: {time:.3f} s; fast takes {fast / time:.2f} times that")
        elif path == "zero-shot":
            lines.append(f"  zero-shot, extrapolated: {time:.0f} s; fast adds {fast / time:.1%}")
        elif path == "cached":
            lines.append(f"  on cached views: {time:.3f} s; {fast / time:.1f} times faster")
        elif path != "fast":
            lines.append(f"  {path}: {time:.3f} s; fast is {time / fast:.1f} times faster")
    return "\n".join(lines)
