"""Timings that take turns, and their ratios."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

import torch

# Work that takes longer than this is timed once: its noise is small against its length.
LONG_SECONDS = 15


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.backends.mps.is_available():
        torch.mps.synchronize()
    return time.perf_counter() - started


def samples(works: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Takes turns, so that a slow spell of the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            if not times[name] or times[name][0] <= LONG_SECONDS:
                times[name].append(seconds(work))
    return times


@dataclass(frozen=True)
class Measurement:
    """The seconds of each path in each turn, and the fast path's peak memory."""

    samples: dict[str, list[float]]
    peak_gigabytes: float | None
    what: str

    @property
    def seconds(self) -> dict[str, float]:
        return {path: median(times) for path, times in self.samples.items()}

    def ratio(self, path: str, other: str) -> tuple[float, float, float]:
        """Of the medians; and the least and the most over the turns."""
        ours, theirs = self.samples[path], self.samples[other]
        turns = range(max(len(ours), len(theirs)))
        ratios = [ours[turn % len(ours)] / theirs[turn % len(theirs)] for turn in turns]
        return self.seconds[path] / self.seconds[other], min(ratios), max(ratios)
