"""A user's own images: --root names a folder of class folders, or a CSV file."""

import hashlib
import logging
import math
import os
from pathlib import Path
from typing import Any

from cliptune.data.base import SPLITS, DatasetBase, Datum, Split, by_label
from cliptune.data.folders.class_folders import UnclearClasses
from cliptune.data.folders.layouts import read_own_images
from cliptune.data.names import Names, warn_of_doubtful_names
from cliptune.data.tables.manifest import Reading
from cliptune.data.viewing import scale_of
from cliptune.engine import DATASET_REGISTRY
from cliptune.errors import CliptuneError, some_of, unknown_name
from cliptune.files import relative_path

logger = logging.getLogger(__name__)

HELD_OUT_ONE_IN = 5
LAYOUTS = ("auto", "literal")


@DATASET_REGISTRY.register()
class Folder(DatasetBase):
    def __init__(self, cfg: Any, training: bool | None = None) -> None:
        self._layout = getattr(cfg.DATASET, "LAYOUT", "auto")
        if self._layout not in LAYOUTS:
            raise unknown_name("DATASET.LAYOUT value", self._layout, LAYOUTS)
        self._held_out = getattr(cfg.DATASET, "HELD_OUT", "auto")
        super().__init__(cfg, training)

    def find_root(self, given: str) -> Path:
        path = super().find_root(given)
        if not given or not path.exists():
            raise CliptuneError(
                (f"{path} does not exist. " if given else "")
                + "Give --root a folder of class folders, or a CSV file of path and class."
            )
        self._source = path
        self.folder = path if path.is_dir() else path.parent
        return self.folder

    def read_classnames(self) -> list[str]:
        try:
            reading = Reading(literal=self._layout == "literal")
            names, items, unlabelled = read_own_images(self._source, reading)
        except UnclearClasses as error:
            raise CliptuneError(
                f"{error} --root takes a folder or a table. If the outer folders are the classes, "
                "add DATASET.LAYOUT literal."
            ) from error
        if not names:
            raise CliptuneError(
                f"{self._source} has no class folders with images. Put each image in a folder "
                "named after its class, or give --root a CSV file of path and class. To classify "
                "images that have no labels, use `cliptune predict`."
            )
        if len(names) < 2:
            raise CliptuneError(
                f"{self._source} has only one class, {names[0]!r}. Give --root the "
                "folder just above two or more class folders, or a CSV file of path and class."
            )
        if rest := [Path(str(item.picture)) for own in unlabelled.values() for item in own]:
            paths = [relative_path(path, self.root) for path in rest]
            logger.warning("Without a label, so left out: %s.", some_of(paths))
        given = {
            split: [Datum(str(one.picture), one.labels[0], group=one.group) for one in items[split]]
            for split in SPLITS
        }
        self._splits = self._with_test_split(given)
        self.scale = scale_of(
            one.impath for one in self._splits.get("train") or self._splits["test"]
        )
        self.can_train = bool(self._splits.get("train"))
        return names

    def read_wordings(self, file: str) -> list[Names]:
        names = super().read_wordings(file)
        warn_of_doubtful_names([first for first, *_ in names])
        return names

    def read_split(self, split: Split) -> list[Datum]:
        return self._splits.get(split, [])

    def scene_of(self, datum: Datum) -> str:
        return datum.group or datum.impath

    def training_advice(self) -> str:
        return (
            "Add a `train` folder, or rows whose split is train, with two or more images a class."
        )

    def _with_test_split(self, given: dict[Split, list[Datum]]) -> dict[Split, list[Datum]]:
        if given["test"]:
            return given
        if given["val"]:
            self.note("There is no test split, so the validation images are the test set.")
            return {"train": given["train"], "test": given["val"]}
        if self._held_out == "none" or (self._held_out == "auto" and self.training is False):
            return {"test": given["train"]}
        held_out = {
            datum
            for images in by_label(given["train"]).values()
            for datum in sorted(images, key=self._lot)[: _held_out_count(len(images))]
        }
        if not held_out:
            raise CliptuneError(
                "Training and testing need at least two images of a class. Add more."
            )
        self.note(
            f"There is no test split, so {len(held_out):,} of the {len(given['train']):,} images "
            "are held out for testing."
        )
        return {
            "train": [datum for datum in given["train"] if datum not in held_out],
            "test": [datum for datum in given["train"] if datum in held_out],
        }

    def _lot(self, datum: Datum) -> bytes:
        """Shuffles alike for every seed and machine, so that runs share their test images."""
        return hashlib.sha256(os.fsencode(Path(datum.impath).relative_to(self.root))).digest()


def _held_out_count(images: int) -> int:
    return min(math.ceil(images / HELD_OUT_ONE_IN), images - 1)
