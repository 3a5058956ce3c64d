"""A public dataset: where it lies, how large it should be, and where it can be had."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cliptune.errors import CliptuneError

from .base import DatasetBase, Datum, Split
from .listing import named_images
from .sources import Source

logger = logging.getLogger(__name__)


class Size(NamedTuple):
    """The official numbers of classes and of images."""

    classes: int
    train: int
    val: int
    test: int


class Benchmark(DatasetBase):
    """`places` are the folders under the data root that may hold the images, CoOp's first."""

    is_benchmark = True
    places: tuple[str, ...]
    size: Size
    sources: tuple[Source, ...] = ()
    gigabytes: float

    @classmethod
    def locate(cls, root: Path) -> Path | None:
        """The image folder, if the dataset is there."""
        folders = (root / place for place in cls.places)
        return next((f for f in folders if f.is_dir() and any(named_images(f))), None)

    def find_root(self, given: str) -> Path:
        root = super().find_root(given)
        folder = self.locate(root)
        if folder is None:
            raise CliptuneError(
                f"{self.name} is not in {root / self.places[0]}. Correct --root or $DATA."
            )
        self.folder = folder
        if any((root / Path(self.places[0]).parts[0] / "split_fewshot").glob("*.pkl")):
            logger.info("CoOp's split_fewshot/*.pkl caches are not read; the seed draws the shots.")
        return root

    def _read(self, split: Split) -> Sequence[Datum]:
        data, expected = self.read_split(split), getattr(self.size, split)
        if data and len(data) != expected:
            self.note(
                f"{self.name} has {len(data):,} {split} images here; "
                f"the official set has {expected:,}."
            )
        return data
