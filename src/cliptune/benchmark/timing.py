"""Medians of interleaved timings, and peak memory."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from statistics import median

import torch

# Work that takes longer than this is timed once: its noise is small against its length.
LONG_SECONDS = 60


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.backends.mps.is_available():
        torch.mps.synchronize()
    return time.perf_counter() - started


def medians(works: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Takes turns, so that a slow spell of the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            if not times[name] or times[name][0] <= LONG_SECONDS:
                times[name].append(seconds(work))
    return {name: median(values) for name, values in times.items()}


def peak_gigabytes() -> float:
    """The most memory that this process has held, on the GPU if it uses one."""
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    if sys.platform == "win32":
        return math.nan
    import resource  # Windows has no such module.

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
