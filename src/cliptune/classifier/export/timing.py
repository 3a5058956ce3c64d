"""How long exported graphs take for one picture."""

import statistics
from collections.abc import Sequence
from timeit import timeit
from typing import Any

import numpy as np

from ..model.onnx_file import session_of

TURNS, SECONDS_A_TURN = 7, 0.2


def seconds_a_picture(graphs: Sequence[bytes]) -> list[float]:
    """The graphs take turns, so that a slow spell of the computer falls on all alike."""
    sessions = [session_of(graph) for graph in graphs]
    turns = [[_fastest_run(session) for session in sessions] for _ in range(TURNS)]
    return [statistics.median(own) for own in zip(*turns, strict=True)]


def _fastest_run(session: Any) -> float:
    shape = [1, *session.get_inputs()[0].shape[1:]]
    feed = {"pixels": np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)}
    seconds: list[float] = []
    # The first run shares the cores with the last session's threads, which spin for a while.
    while len(seconds) < 2 or sum(seconds) < SECONDS_A_TURN:
        seconds.append(timeit(lambda: session.run(None, feed), number=1))
    return min(seconds)
