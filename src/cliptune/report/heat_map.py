"""A heat map, laid over its picture."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

LEAST_SIDE, MOST_SIDE = 448, 1024
SATURATION, OPACITY = 0.35, 0.7  # The picture is paled, lest its own reds pass for heat.


@dataclass(frozen=True, eq=False)
class HeatMap:
    """`values` [H, W] stretch over the whole upright `picture`. 0 or less is cold, and 1 is hot."""

    shows: str  # Such as "the evidence for glass".
    values: np.ndarray = field(repr=False)
    picture: Image.Image = field(repr=False)

    @property
    def peak(self) -> tuple[float, float]:
        """The hottest place, as x and y in the picture's pixels."""
        rows, columns = self.values.shape
        y, x = divmod(int(self.values.argmax()), columns)
        return (x + 0.5) / columns * self.picture.width, (y + 0.5) / rows * self.picture.height

    def draw(self) -> Image.Image:
        """The picture under the map, which runs from clear through red to yellow."""
        longest = max(self.picture.size)
        scale = min(max(longest, LEAST_SIDE), MOST_SIDE) / longest
        width, height = (max(round(side * scale), 1) for side in self.picture.size)
        pale = ImageEnhance.Color(self.picture.resize((width, height))).enhance(SATURATION)
        heat = Image.fromarray((255 * self.values.clip(0, 1)).astype(np.uint8))
        heat = heat.resize(pale.size, Image.Resampling.BILINEAR)
        colours = ImageOps.colorize(heat, "purple", "yellow", "red")
        return Image.composite(colours, pale, heat.point(lambda own: OPACITY * min(2 * own, 255)))
