"""How a classifier looks at pictures: on which scale, and whether to their very edges."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from heapq import nsmallest
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from .decoding.images import UnreadableImage, is_deep, is_ordinary, naming_failures
from .decoding.scale import EACH_ALONE, Extent, Scale, extent_of, kind_of
from .pictures import FileContent, Picture, lot_of, open_picture

MAX_HEADERS_READ, MAX_PICTURES_MEASURED = 2000, 100


@dataclass(frozen=True)
class Viewing:
    scale: Scale = EACH_ALONE
    keeps_edges: bool = True  # A backbone that would crop a picture gets it squeezed.

    def covering(self, pictures: Iterable[Picture]) -> Self:
        """With a scale for the kinds of deep picture among them that it has none for."""
        if self.scale.version == 1:
            return self
        known = {own[0]: own for own in (*scale_of(pictures).ranges, *self.scale.ranges)}
        return replace(self, scale=Scale(tuple(sorted(known.values()))))

    def state(self) -> dict[str, Any]:
        return {"scale": self.scale.state(), "keeps_edges": self.keeps_edges}

    @classmethod
    def recorded(cls, metadata: Mapping[str, Any]) -> Self:
        """Of a checkpoint. What was trained on a dataset has the papers' crop."""
        scale = Scale.from_state(metadata["scale"]) if "scale" in metadata else EACH_ALONE
        return cls(scale, metadata.get("keeps_edges", False))


@dataclass(frozen=True, eq=False)
class Viewed:
    """An encoder takes it in place of the picture."""

    picture: Picture
    viewing: Viewing


def scale_of(pictures: Iterable[Picture]) -> Scale:
    """One for all the deep pictures among them, from a sample that their order does not change."""
    extents = defaultdict[str, list[Extent]](list)

    class Measuring(Scale):
        def to_8_bits(self, values: np.ndarray, bits: int = 0) -> np.ndarray:
            if (kind := kind_of(values, bits)) != "uint8" and (extent := extent_of(values)):
                extents[kind].append(extent)
            return np.zeros(values.shape, np.uint8)

    some = nsmallest(MAX_HEADERS_READ, filter(_may_be_deep, pictures), lot_of)
    deep = (one for one in some if isinstance(one, Image.Image) or not is_plain(one))
    for picture in islice(deep, MAX_PICTURES_MEASURED):
        with suppress(UnreadableImage):  # It is named when it is encoded.
            open_picture(picture, Measuring())
    return Scale.covering(extents)


def is_plain(file: Any) -> bool:
    """Of a path or a file's bytes: whether every scale reads it alike, or none can."""
    with suppress(UnreadableImage), naming_failures(""):
        is_bytes = isinstance(file, FileContent)
        with io.BytesIO(file) if is_bytes else Path(file).expanduser().open("rb") as stream:
            return is_ordinary(stream)
    return True


def _may_be_deep(picture: Picture) -> bool:
    """Without opening it."""
    if isinstance(picture, str | os.PathLike):
        return not str(picture).lower().endswith((".jpg", ".jpeg"))
    return (
        is_deep(picture) if isinstance(picture, Image.Image) else isinstance(picture, FileContent)
    )
