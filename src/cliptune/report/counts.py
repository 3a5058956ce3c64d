"""How many pictures truly are of a class, from all the answers and a checked random sample.

As in prediction-powered inference (Angelopoulos et al. 2023, https://arxiv.org/abs/2301.09633), the
sample measures only the answers' errors. Its normal interval would have no width where the sample
has no error, so each error rate gets Jeffreys' prior instead.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

JEFFREYS, DRAWS = 0.5, 4000


class Count(NamedTuple):
    """Of one class. The `estimate` and its 95% `interval` need a checked sample."""

    answered: int
    estimate: int | None = None
    interval: tuple[int, int] | None = None


def corrected_count(answered: int, total: int, is_given: np.ndarray, is_true: np.ndarray) -> Count:
    """The class was `answered` for so many of `total` pictures. The arrays are bool [checked]."""
    rng, known = np.random.default_rng(0), int(is_true.sum())
    lows, highs = np.full((2, DRAWS), known)
    correction = variance = 0.0  # For the pictures that were not checked.
    for size, among, is_answer in ((answered, is_given, 1), (total - answered, ~is_given, 0)):
        checked, found = int(among.sum()), int(is_true[among].sum())
        others, share = size - checked, found / checked if checked else is_answer
        correction += others * (share - is_answer)
        variance += others * size * share * (1 - share) / max(checked - 1, 1)
        unchecked = rng.binomial(
            others, rng.beta(found + JEFFREYS, checked - found + JEFFREYS, DRAWS)
        )
        # As in Jeffreys' own interval, a share that was seen at 0 or 1 may be just that.
        lows += unchecked if found else 0
        highs += unchecked if found < checked else others
    low, high = int(np.quantile(lows, 0.025)), math.ceil(np.quantile(highs, 0.975))
    # A correction is shrunk by its noise, as James and Stein's is, or it would spoil good counts.
    correction -= variance / correction if correction**2 > variance else correction
    estimate = round(answered - int(is_given.sum()) + known + correction)
    return Count(answered, min(max(estimate, low), high), (low, high))


def adding_up(counts: Sequence[Count]) -> list[Count]:
    """For one class a picture. Each estimate moves by the room that it has in its interval."""
    answered, estimates, intervals = (np.array(column) for column in zip(*counts, strict=True))
    lacking = answered.sum() - estimates.sum()
    room = np.abs(intervals[:, int(lacking > 0)] - estimates)
    moves = np.diff((lacking * room.cumsum() / max(room.sum(), 1)).round(), prepend=0)
    moved = (estimates + moves).clip(*intervals.T)
    return [one._replace(estimate=int(own)) for one, own in zip(counts, moved, strict=True)]
