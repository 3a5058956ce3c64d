"""What `cliptune fit` makes of a folder, a list of classes and a file of names."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cliptune.data import Datum, find_images
from cliptune.data.base import by_label
from cliptune.data.manifest import find_manifest
from cliptune.data.names import NameTable, label_key, other_labels
from cliptune.data.names_file import read_names
from cliptune.data.own_images import read_own_images
from cliptune.data.wording import some_of
from cliptune.errors import CliptuneError

from .choosing import any_labels
from .classes import Classes
from .names import check_classnames

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitInputs:
    root: Path
    classes: Classes
    train: list[Datum]  # With the validation split.
    test: list[Datum]
    labelled: bool = True
    shots: int = -1

    def with_shots(self, shots: int, seed: int) -> Self:
        if not self.labelled:
            raise CliptuneError(
                "--shots limits labels, and these pictures have none. Leave it out."
            )
        rng, classes = random.Random(seed), by_label(self.train).values()
        drawn = [one for own in classes for one in rng.sample(own, min(shots, len(own)))]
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
    table = read_names(names, [*labels, *typed]) if names else {}
    labels = check_classnames([*labels, *_without_pictures(labels, typed, table)])
    if not (train := [*splits["train"], *splits["val"]]):
        raise CliptuneError(f"{source} has only a test split. Add pictures to learn from.")
    return FitInputs(root, Classes.named(labels, table), train, splits["test"])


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
    table = read_names(names, typed) if names else {}
    labels = check_classnames(typed or list(table))
    train = list(map(Datum, map(str, pictures), any_labels(len(pictures), len(labels))))
    return FitInputs(root, Classes.named(labels, table), train, [], labelled=False)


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
        logger.warning(
            "Classes of %s that have a name and no picture: %s.",
            flag,
            some_of(further),
        )
    return further
