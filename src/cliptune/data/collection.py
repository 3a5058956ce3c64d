"""Pictures with their labels, and how `fit` gets them from a folder or a table."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cliptune.errors import CliptuneError, some_of

from .base import Split
from .class_folders import read_class_folders
from .classes import Classes, check_classnames
from .listing import find_images
from .manifest import find_manifest, read_manifest
from .names import NameTable, label_key, other_labels, spelling_key, unify_spellings
from .names_file import read_names
from .pictures import Item

logger = logging.getLogger(__name__)

SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers")

Collection = Sequence[Item[int]]


@dataclass(frozen=True)
class FitInputs:
    root: Path
    classes: Classes
    train: Collection  # With the validation split.
    test: Collection = ()
    shots: int = -1

    @property
    def labelled(self) -> bool:
        return any(item.labels for item in self.train)

    def with_shots(self, shots: int, seed: int) -> Self:
        if not self.labelled:
            raise CliptuneError(
                "--shots limits labels, and these pictures have none. Leave it out."
            )
        rng, classes = random.Random(seed), defaultdict(list)
        for item in self.train:
            classes[item.labels].append(item)
        drawn = [one for own in classes.values() for one in rng.sample(own, min(shots, len(own)))]
        return replace(self, train=drawn, shots=shots)


def read_inputs(
    source: Path, typed: Sequence[str], names: str | None, unlabelled: bool
) -> FitInputs:
    """`typed` are the labels of --classes."""
    if not source.exists():
        raise CliptuneError(f"{source} does not exist. Give a folder of pictures, or a CSV file.")
    root = (source if source.is_dir() else source.parent).absolute()
    if source.is_dir() and (unlabelled or not find_manifest(source)):
        pictures = find_images(root)
        if unlabelled or all(picture.parent == root for picture in pictures):
            return _unlabelled(root, pictures, typed, names)
    if unlabelled:
        raise CliptuneError("--unlabelled takes a folder of pictures, and not a file.")

    labels, splits = read_own_images(source.absolute())
    table = read_names(names or None, [*labels, *typed])
    labels = check_classnames([*labels, *_without_pictures(labels, typed, table)])
    if not (train := [*splits["train"], *splits["val"]]):
        raise CliptuneError(f"{source} has only a test split. Add pictures to learn from.")
    return FitInputs(root, Classes.named(labels, table), train, splits["test"])


def read_own_images(source: Path) -> tuple[list[str], defaultdict[Split, list[Item[int]]]]:
    """The labels in order, and the pictures of each split, from class folders or a CSV file."""
    if source.suffix.lower() in SPREADSHEETS:
        raise CliptuneError(f"Save {source} as CSV (UTF-8), and give that file.")
    manifest = find_manifest(source) if source.is_dir() else source
    listed = read_manifest(manifest) if manifest else read_class_folders(source)
    classes = unify_spellings(label for _, item in listed for label in item.labels)
    groups = unify_spellings(item.group for _, item in listed)
    labels = sorted(set(classes.values()), key=spelling_key)
    indices = {label: index for index, label in enumerate(labels)}
    splits = defaultdict(list)
    for split, (picture, names, group) in listed:
        own = tuple(indices[classes[name]] for name in names)
        splits[split].append(Item(picture, own, groups[group]))
    return labels, splits


def _unlabelled(
    root: Path, pictures: list[Path], typed: Sequence[str], names: str | None
) -> FitInputs:
    if not pictures:
        raise CliptuneError(f"There are no pictures in {root}.")
    if not (typed or names):
        raise CliptuneError(
            f"The pictures in {root} have no labels. Put each in a folder named after its class, "
            "or say what they may show: --classes cat dog."
        )
    table = read_names(names or None, typed)
    labels = check_classnames(typed or list(table))
    return FitInputs(root, Classes.named(labels, table), [Item(path) for path in pictures])


def _without_pictures(labels: Sequence[str], typed: Sequence[str], table: NameTable) -> list[str]:
    """The further classes that --classes lists, or else the file of names."""
    listed, flag = (typed, "--classes") if typed else (list(table), "--names")
    further = other_labels(labels, listed)
    known = set(map(label_key, listed))
    if further and (unlisted := [label for label in labels if label_key(label) not in known]):
        raise CliptuneError(
            f"{flag} lacks {some_of(unlisted)}, and has {some_of(further)} with no pictures. "
            "If those are the same classes, spell them alike; if not, list them all. If the "
            "folders are not classes, add --unlabelled."
        )
    if further:
        logger.warning("Classes of %s that have a name and no picture: %s.", flag, some_of(further))
    return further
