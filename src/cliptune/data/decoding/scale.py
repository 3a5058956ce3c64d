"""Which values of a deep picture are black and white.

A collection has one scale, so that a stain that is four times as bright also looks so. A picture
that no scale covers is a collection of its own.
"""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

logger = logging.getLogger(__name__)

# A sensor of 10, 12 or 14 bits leaves the upper bits of a 16-bit file unused.
SENSOR_WHITES = tuple(2**bits - 1 for bits in (10, 12, 14, 16))
MAX_HEADROOM = 4  # White lies at most this many times above the brightest value.
HOT_PIXEL_SHARE, STRAY_PICTURE_SHARE = 0.001, 0.05
# Maps mark their gaps with this, or with something lower. NumPy 2.1 crashes on it as an integer.
NO_DATA = -9999.0

Extent = tuple[float, float]  # The darkest and the brightest value.


@dataclass(frozen=True)
class Scale:
    """`ranges` has black and white for each kind of value, such as ("uint16", 0, 4095).

    Version 1 has none. It scales each picture by a simpler rule, and reads a file's first page.
    """

    ranges: tuple[tuple[str, float, float], ...] = ()
    version: int = 2

    @classmethod
    def covering(cls, extents: Mapping[str, Sequence[Extent]]) -> Self:
        """From those of some pictures of each kind."""
        return cls(
            tuple(
                (kind, *_range(kind, *_joined(extents[kind]), is_rounded=True))
                for kind in sorted(extents)
            )
        )

    def state(self) -> dict[str, Any]:
        return {"version": self.version, "ranges": {kind: ends for kind, *ends in self.ranges}}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        ranges = state["ranges"].items()
        return cls(tuple((kind, black, white) for kind, (black, white) in ranges), state["version"])

    def to_8_bits(self, values: np.ndarray, bits: int = 0) -> np.ndarray:
        """[H, W] or [H, W, bands]. `bits` is the depth that the file declares, if it does."""
        if (kind := kind_of(values, bits)) == "uint8":
            return values
        finite = np.nan_to_num(values.astype(np.float32), copy=False, nan=-np.inf, posinf=-np.inf)
        if self.version == 1:
            black, white = 0.0, _white_of_version_1(values, finite.max())
        elif stored := [(black, white) for own, black, white in self.ranges if own == kind]:
            [(black, white)] = stored
            if (finite > white).mean() > 0.5 or 0 < finite.max() < black:
                _warn_of_clipping(black, white)
        else:
            black, white = _range(kind, *(extent_of(values) or (0, 0)))
        levels = (finite.clip(black, white) - black) * (255 / (white - black))
        return levels.round().astype(np.uint8)


EACH_ALONE = Scale()


def kind_of(values: np.ndarray, bits: int = 0) -> str:
    if values.dtype.kind == "f":
        return "float"
    return f"uint{bits}" if bits and values.dtype.kind in "ub" else values.dtype.name


def extent_of(values: np.ndarray) -> Extent | None:
    """Without hot pixels and marks of missing data; None if nothing else is there."""
    is_known = np.isfinite(values) & (values > NO_DATA)
    if not len(known := values[is_known & (values != 0)]):
        return None
    if values.dtype == np.uint16 and not (known % 257).any():  # 8 bits, stretched over all 16.
        return 0, 65535
    hot = int(len(known) * HOT_PIXEL_SHARE + 0.99)
    low, high = map(float, np.partition(known, (hot, -1 - hot))[[hot, -1 - hot]])
    # A hot pixel is alone, where a small bright spot fills a square of four.
    lit = np.where(is_known, values, 0)
    squares = np.minimum(lit[1:], lit[:-1])
    spot = float(np.minimum(squares[:, 1:], squares[:, :-1]).max(initial=0))
    is_on_black = len(known) < is_known.sum() / 2  # Fewer zeros are a border, or dead pixels.
    return min(low, 0) if is_on_black else low, max(high, spot) if spot else high


def _joined(extents: Iterable[Extent]) -> Extent:
    """A few files from another source do not count."""
    lows, highs = np.array(list(extents), float).T
    low = np.quantile(lows, STRAY_PICTURE_SHARE, method="lower")
    high = np.quantile(highs, 1 - STRAY_PICTURE_SHARE, method="higher")
    reach = (MAX_HEADROOM - 1) * (high - low)
    return float(lows[lows >= low - reach].min()), float(highs[highs <= high + reach].max())


def _range(kind: str, low: float, high: float, is_rounded: bool = False) -> Extent:
    """From zero to a usual white, unless the values lie far above zero, or well below it."""
    if low < high and (low > 2 * (high - low) or -low > high / MAX_HEADROOM):
        return _rounded_outwards(low, high) if is_rounded else (low, high)
    bits = int(kind[4:]) if kind.startswith("uint") else 0
    if 0 < bits < 16 and high < 2**bits:
        return 0, 2**bits - 1
    usual = (1, 255) if kind == "float" else (255, *SENSOR_WHITES)
    fitting = (white for white in usual if white / MAX_HEADROOM < high <= white)
    if (white := next(fitting, 0)) or high <= 0:
        return 0, white or 1
    return _rounded_outwards(0, high) if is_rounded else (0, high)


def _rounded_outwards(low: float, high: float) -> Extent:
    """To two digits of their difference, so that further pictures seldom change a scale."""
    digits = 1 - math.floor(math.log10(high - low))
    step = 10.0**-digits
    ends = math.floor(low / step + 0.01), math.ceil(high / step - 0.01)
    return round(ends[0] * step, digits), round(ends[1] * step, digits)


def _white_of_version_1(values: np.ndarray, peak: float) -> float:
    if peak <= 0 and (values < 0).any():
        raise ValueError("it has only negative values, which would all be black")
    if values.dtype.kind not in "iu" or not 255 < peak <= 65535:
        return next((top for top in (255, 65535) if top / 8 < peak <= top), max(peak, 1))
    if not (values % 257).any():
        return 65535
    peak = np.quantile(values[values > 0], 1 - HOT_PIXEL_SHARE, method="higher")
    return next(white for white in SENSOR_WHITES if peak <= white)


@cache
def _warn_of_clipping(black: float, white: float) -> None:
    logger.warning(
        "Some pictures lie mostly outside the range of the others, %g to %g, and so look plain "
        "black or white. If they are from another instrument, give them a classifier of their own.",
        *(black, white),
    )
