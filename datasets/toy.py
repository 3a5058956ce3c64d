"""Generated sketches of ten shapes, for the demo and for tests. They need no download."""

from pathlib import Path

from cliptune.data import DatasetBase, Datum, find_images
from cliptune.data.base import Split
from cliptune.data.toy_pictures import SHAPES, toy_folder
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class Toy(DatasetBase):
    def find_root(self, given: str) -> Path:
        # Not through `note`, which warns: whoever asks for a toy expects one.
        self.notes.append("These are generated toy pictures, not a benchmark.")
        return toy_folder().absolute()

    def read_classnames(self) -> list[str]:
        return list(SHAPES)

    def read_split(self, split: Split) -> list[Datum]:
        return [
            Datum(str(path), label)
            for label, shape in enumerate(SHAPES)
            for path in find_images(self.root / split / shape)
        ]
