"""Pictures with their labels, and how `fit` gets them from a folder or a table."""

import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cliptune.errors import CliptuneError, some_of

from .base import SPLITS
from .class_folders import UnclearClasses
from .classes import Classes, check_classnames
from .layouts import Splits, read_own_images
from .listing import find_images
from .names import NameTable, label_key, other_labels
from .names_file import read_names
from .pictures import Item

logger = logging.getLogger(__name__)

MAX_CLASSES_SHOWN = 12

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
    """`typed` are the labels of --classes. What was found is logged."""
    if not source.exists():
        raise CliptuneError(f"{source} does not exist. Give a folder of pictures, or a CSV file.")
    root = (source if source.is_dir() else source.parent).absolute()
    if unlabelled and not source.is_dir():
        raise CliptuneError("--unlabelled takes a folder of pictures, and not a file.")
    try:
        labels, splits = ([], Splits()) if unlabelled else read_own_images(source.absolute(), typed)
    except UnclearClasses as error:
        raise CliptuneError(
            f"{error} Or list the classes with --classes; if the pictures have no labels, add "
            "--unlabelled too."
        ) from error
    if not labels:
        return _unlabelled(root, find_images(root), typed, names)

    table = read_names(names or None, [*labels, *typed])
    further = _without_pictures(labels, typed, table)
    if typed:
        labels, splits = _only_of(typed, labels, splits)
    _log_counts(labels, splits)
    if len(labels := [*labels, *further]) == 1:
        raise CliptuneError(
            f"{source} has only one class, {labels[0]!r}. Give the folder just above two or more "
            "class folders. If that is no class, add --unlabelled and list them with --classes."
        )
    if not (train := [*splits["train"], *splits["val"]]):
        raise CliptuneError(
            f"{source} has labels only in its test split. Add labelled pictures to learn from, or "
            "give that split's own folder or table."
        )
    return FitInputs(root, Classes.named(check_classnames(labels), table), train, splits["test"])


def _only_of(typed: Sequence[str], labels: list[str], splits: Splits) -> tuple[list[str], Splits]:
    """Without the classes that --classes lacks. Zeros that a spreadsheet dropped come back."""
    wanted = {label_key(label): label for label in typed}
    keys = list(map(label_key, labels))
    if dropped := [label for label, key in zip(labels, keys, strict=True) if key not in wanted]:
        logger.warning("Not in --classes, so left out with their pictures: %s.", some_of(dropped))
    kept = [old for old, key in enumerate(keys) if key in wanted]
    index, fewer = {old: new for new, old in enumerate(kept)}, Splits(list)
    for split, items in splits.items():
        for item in items:
            if own := tuple(index[old] for old in item.labels if old in index):
                fewer[split].append(item._replace(labels=own))
    padded = {key: label for key, label in wanted.items() if re.fullmatch(r"0\d+", label)}
    return [padded.get(keys[old], labels[old]) for old in kept], fewer


def _log_counts(labels: list[str], splits: Splits) -> None:
    for split in filter(splits.get, SPLITS):
        items = splits[split]
        counts = Counter(label for item in items for label in item.labels)
        each = [f"{labels[label]} {count:,}" for label, count in sorted(counts.items())]
        found = f"{_counted(len(items), 'picture')} of {_counted(len(counts), 'class', 'es')}"
        if groups := {item.group for item in items} - {""}:
            found += f" in {_counted(len(groups), 'group')}"
        if len(each) > MAX_CLASSES_SHOWN:
            found += f", from {min(counts.values()):,} to {max(counts.values()):,} a class"
        logger.info("Found in %s: %s (%s).", split, found, some_of(each, MAX_CLASSES_SHOWN))


def _counted(count: int, thing: str, plural: str = "s") -> str:
    return f"{count:,} {thing}{plural * (count != 1)}"


def _unlabelled(
    root: Path, pictures: list[Path], typed: Sequence[str], names: str | None
) -> FitInputs:
    if not pictures:
        raise CliptuneError(f"There are no pictures in {root}.")
    if not (typed or names):
        raise CliptuneError(
            f"The pictures in {root} have no labels. Put each in a folder named after its class, "
            "list them in a CSV file of path and class, or say what they may show: --classes cat "
            "dog."
        )
    table = read_names(names or None, typed)
    labels = check_classnames(typed or list(table))
    found = f"{_counted(len(pictures), 'picture')} without labels, for {len(labels):,} classes"
    logger.info("Found %s (%s).", found, some_of(labels, MAX_CLASSES_SHOWN))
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
