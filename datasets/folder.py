"""A user's own images: --root names a folder of class folders, or a CSV file."""

import hashlib
import math
import os
from collections import defaultdict
from pathlib import Path

from cliptune.data.base import DatasetBase, Datum, Split, by_label
from cliptune.data.class_folders import read_class_folders
from cliptune.data.class_names import spelling_key, unify_spellings, warn_of_doubtful_names
from cliptune.data.manifest import find_manifest, read_manifest
from cliptune.engine.registry import DATASET_REGISTRY
from cliptune.errors import CliptuneError

HELD_OUT_ONE_IN = 5
SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers")


@DATASET_REGISTRY.register()
class Folder(DatasetBase):
    def find_root(self, given: str) -> Path:
        path = super().find_root(given)
        if not given or not path.exists():
            raise CliptuneError(
                (f"{path} does not exist. " if given else "")
                + "Give --root a folder of class folders, or a CSV file of path and class."
            )
        if path.suffix.lower() in SPREADSHEETS:
            raise CliptuneError(f"Save {path} as CSV (UTF-8), and give --root that file.")
        self._manifest = find_manifest(path) if path.is_dir() else path
        self.folder = path if path.is_dir() else path.parent
        return self.folder

    def read_classnames(self) -> list[str]:
        examples = (
            read_manifest(self._manifest) if self._manifest else read_class_folders(self.root)
        )
        classes = unify_spellings(example.classname for example in examples)
        groups = unify_spellings(example.group for example in examples)
        names = sorted(set(classes.values()), key=spelling_key)
        if len(names) < 2:
            raise CliptuneError(
                f"{self._manifest or self.root} has only one class, {names[0]!r}. Give --root the "
                "folder just above two or more class folders, or a CSV file of path and class."
            )
        warn_of_doubtful_names(names)

        labels = {name: label for label, name in enumerate(names)}
        given: dict[Split, list[Datum]] = defaultdict(list)
        for path, classname, split, group in examples:
            name = classes[classname]
            given[split or "train"].append(Datum(str(path), labels[name], 0, name, groups[group]))
        self._splits = self._with_test_split(given)
        self.can_train = bool(self._splits.get("train"))
        return names

    def read_split(self, split: Split) -> list[Datum]:
        return self._splits.get(split, [])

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
        if self.training is False:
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
