"""The patches of a whole picture. A large one is cut into tiles, so that small things survive."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from statistics import median
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import ImageModel
from cliptune.backbone.preprocessing import ResizeAndCrop, as_pixels
from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, open_picture
from cliptune.errors import CliptuneError

from .encoders import Encoder
from .loop import batches

LONGEST_TILE, MAX_TILES = 768, 16  # In a picture's own pixels; and unless more are asked for.
MAX_TILES_ASKED, PICTURES_MEASURED = 64, 9
PICTURES_TOGETHER = 2  # oneDNN's products take half as long again on the 577 tokens of one.

Reader = Callable[[Tensor], dict[str, Tensor]]  # From unit patches [N, rows, columns, D].


class PatchEncoder(Encoder):
    """Patches take a megabyte a tile, so it gives only what `read` makes of them.

    `reading` tells that function from all others.
    """

    def __init__(
        self, model: ImageModel, tiles: str, read: Reader, names: tuple[str, ...], reading: str = ""
    ) -> None:
        self.model, self.device, self.names = model, model.device, names
        self.tiles, self._read, self._reading = parse_tiles(tiles), read, reading
        (rows, columns), own = self.tiles, model.preprocess
        size = rows * own.size[0], columns * own.size[1]
        self.view = replace(
            own, size=size, centre_view=ResizeAndCrop(size, own.interpolation, size)
        )

    @cached_property
    def fingerprint(self) -> str:
        where = f"{self.device.type} {self.model.precision.name}"
        return f"{self.model.fingerprint} {where} {self.tiles} {self._reading}"

    def preprocess(self, image: Image.Image) -> Tensor:
        return as_pixels(self.view.centre_view(image))

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        grids = (self.patches(torch.stack(some)) for some in batches(inputs, PICTURES_TOGETHER))
        each = [self._read(one) for grid in grids for one in grid.split(1)]
        return {name: torch.cat([own[name] for own in each]) for name in self.names}

    def patches(self, pixels: Tensor) -> Tensor:
        """[N, 3, H, W] from 0 to 255 -> unit [N, rows, columns, D]."""
        rows, columns = self.tiles
        tiles = (
            pixels.unflatten(3, (columns, -1)).unflatten(2, (rows, -1)).permute(0, 2, 4, 1, 3, 5)
        )
        patches = self.model.encode_images(self.model.normalize(tiles.flatten(0, 2)))
        return patches.unflatten(0, (-1, rows, columns)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def tiles_for(pictures: Sequence[Picture]) -> str:
    """By their usual size. Every picture gets the same, as more patches would score higher."""
    sizes = []
    for picture in pictures[:: len(pictures) // PICTURES_MEASURED + 1]:
        with suppress(UnreadableImage):
            sizes.append(open_picture(picture).size)
    sides = zip(*sizes or [(1, 1)], strict=True)
    columns, rows = (median(own) / LONGEST_TILE for own in sides)
    while math.ceil(rows) * math.ceil(columns) > MAX_TILES:
        rows, columns = 0.95 * rows, 0.95 * columns
    return f"{math.ceil(rows)}x{math.ceil(columns)}"


def parse_tiles(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d?)x([1-9]\d?)", text.lower())
    if not found or int(found[1]) * int(found[2]) > MAX_TILES_ASKED:
        raise CliptuneError(
            f"TILES is {text!r}. Give rows by columns, such as 2x3, up to {MAX_TILES_ASKED} tiles."
        )
    return int(found[1]), int(found[2])
