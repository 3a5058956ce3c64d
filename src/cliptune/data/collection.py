"""Pictures with their labels, and how `fit` gets them from a folder or a table."""

import logging
import random
import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from cliptune.errors import CliptuneError, some_of, unknown_name
from cliptune.files import relative_path
from cliptune.grouping import grouped

from .base import SPLITS
from .classes import Classes, check_classnames
from .folders.archives import unpacked
from .folders.class_folders import UnclearClasses
from .folders.layouts import OwnImages, Splits, read_own_images
from .folders.listing import find_images
from .folders.sifting import not_excluded, without_masks
from .labels.cells import NO_CLASS
from .names import NameTable, joined_names, label_key, merged_labels, other_labels, spelling_key
from .pictures import Item, identity_of
from .tables.manifest import Reading
from .tables.names_file import read_names

logger = logging.getLogger(__name__)

MAX_CLASSES_SHOWN = 12

Collection = Sequence[Item[int]]


@dataclass(frozen=True)
class FitInputs:
    source: Path  # The folder or the table.
    classes: Classes
    train: Collection  # With the validation split.
    test: Collection = ()
    pool: Collection = ()  # The pictures to learn from that have no label.
    shots: int = -1

    @cached_property
    def root(self) -> Path:
        """Where paths start from."""
        return self.source if self.source.is_dir() else self.source.parent

    @cached_property
    def real_folder(self) -> Callable[[Path], Path]:
        """Thousands of pictures share a few folders."""
        return cache(Path.resolve)

    def with_shots(self, shots: int, seed: int) -> Self:
        """Where a picture may have several labels, each combination counts as a class."""
        if not self.train:
            raise CliptuneError(
                "--shots limits labels, and these pictures have none. Leave it out."
            )
        rng, classes = random.Random(seed), grouped(self.train, lambda item: item.labels)
        drawn = [one for own in classes.values() for one in rng.sample(own, min(shots, len(own)))]
        return replace(self, train=drawn, shots=shots)

    def against(self, classes: Classes) -> Self:
        """For those two: the normal class, and all others together."""
        known, keys = [*map(label_key, classes.labels)], [*map(label_key, self.classes.labels)]

        def as_one_of_two(item: Item[int]) -> Item[int]:
            if len(item.labels) != 1:
                raise CliptuneError("With --normal, each picture has one label.")
            kind = self.classes.labels[item.labels[0]] * (keys[item.labels[0]] not in known)
            labels, guess = (
                own and (int(keys[own[0]] != known[0]),) for own in (item.labels, item.guess)
            )
            return item._replace(labels=labels or (), guess=guess, kind=kind)

        train, test = ([*map(as_one_of_two, items)] for items in (self.train, self.test))
        return replace(self, classes=classes, train=train, test=test)

    def with_pool(self, folders: Sequence[Path], exclude: Sequence[str] = ()) -> Self:
        """A file counts once, wherever it lies: labelled if it is, and never if it is a test's."""
        pool = [*self.pool, *(Item(path) for one in folders for path in pictures_in(one, exclude))]
        seen, kept = {identity_of(item.picture) for item in (*self.train, *self.test)}, []
        for item in pool:
            if (identity := identity_of(item.picture)) not in seen:
                seen.add(identity)
                kept.append(item)
        if self.train and pool:
            logger.info("Found %s without labels, to learn from.", _counted(len(kept), "picture"))
        return replace(self, pool=kept)


def pictures_in(folder: Path, exclude: Sequence[str] = ()) -> list[Path]:
    """Without their masks."""
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise CliptuneError(f"{folder} {problem}. Give a folder of pictures.")
    root = folder.absolute()
    if not (pictures := without_masks(list(not_excluded(find_images(root), root, exclude)), root)):
        raise CliptuneError(f"There are no pictures in {folder}. Give a folder with some.")
    return pictures


def read_inputs(
    source: Path,
    reading: Reading,
    names: str | None = None,
    unlabelled: bool = False,
    exclude: Sequence[str] = (),
    normal: str | None = None,
) -> FitInputs:
    """What was found is logged. One class is enough if it is the `normal` one."""
    if not source.exists():
        raise CliptuneError(f"{source} does not exist. Give a folder of pictures, or a CSV file.")
    if source.is_file() and source.suffix.lower() == ".zip":
        source = unpacked(source)
    root, typed = (source if source.is_dir() else source.parent).absolute(), reading.classes
    if unlabelled and not source.is_dir():
        raise CliptuneError("--unlabelled takes a folder of pictures, and not a file.")
    if unlabelled:
        return _unlabelled(root, typed, names, exclude)
    try:
        labels, splits, without = read_own_images(source.absolute(), reading, exclude)
    except UnclearClasses as error:
        raise CliptuneError(
            f"{error} Or list the classes with --classes; if the pictures have no labels, add "
            "--unlabelled too."
        ) from error
    if normal and label_key(normal) not in map(label_key, labels):
        labels, splits, without = _with_normal(source, normal, labels, exclude)
    if not (labels or splits):
        return _unlabelled(root, typed, names, exclude)
    table = read_names(names or None, [*labels, *typed])
    if source.is_dir() and not typed and len(other_labels(labels, table)) == len(table) > 0:
        logger.info("--names has none of %s, so its labels are looked for.", some_of(labels))
        with suppress(UnclearClasses):
            by_names = reading._replace(classes=list(table))
            labels, splits, without = read_own_images(root, by_names, exclude)
    _refuse_joined(labels, splits, reading)

    merged = merged_labels(labels, table)
    typed = [old for one in typed for old in _members(one, merged) or [one]]
    further = _without_pictures(labels, typed, table)
    if typed:
        labels, splits = _only_of(reading._replace(classes=typed), labels, splits)
    if merged:
        labels, splits, table = _with_merged_classes(merged, labels, splits, table)
    if reading.multi_label:
        splits = Splits(list, {split: _merged(items) for split, items in splits.items()})
    _log_counts(labels, splits)
    if len(labels := [*labels, *further]) < 2 and not normal:
        raise _too_few_classes(source, labels)
    if not (train := [*splits["train"], *splits["val"]]):
        raise CliptuneError(
            f"{source} has labels only in its test split. Add labelled pictures to learn from, or "
            "give that split's own folder or table."
        )
    if hidden := [relative_path(str(item.picture), root) for item in without["test"]]:
        logger.warning("In the test split without a label, so left out: %s.", some_of(hidden))
    pool = [*without["train"], *without["val"]]
    if reading.multi_label and pool and not source.is_dir() and all(one.labels for one in train):
        logger.warning(
            "An empty row is taken as not yet labelled. If its picture shows none of the classes, "
            "write `%s`, or 0 in their columns.",
            NO_CLASS,
        )
    classes = Classes(labels, []) if normal else Classes.named(check_classnames(labels), table)
    return FitInputs(source.absolute(), classes, train, splits["test"], pool)


def _with_normal(source: Path, normal: str, labels: list[str], exclude: Sequence[str]) -> OwnImages:
    """Where it is none of the `labels`, it is the folder itself, or lies deeper within batches."""
    if (root := source.absolute()).is_dir():
        found = pictures_in(root, exclude)
        are_loose = not labels and all(one.parent == root for one in found)
        if are_loose or label_key(root.name) == label_key(normal):
            splits = Splits(list)
            splits["train"] = [Item(one, (0,)) for one in found]
            return OwnImages([normal], splits, Splits(list))
        deeper = read_own_images(root, Reading([normal]), exclude)
        if label_key(normal) in map(label_key, deeper.labels):
            return deeper
    raise unknown_name("class", normal, labels, "--normal names a folder, or a label.")


def _too_few_classes(source: Path, labels: Sequence[str]) -> CliptuneError:
    found = f"only one class, {labels[0]!r}" if labels else "no class"
    hint = f" To find what is unlike it, add --normal {shlex.quote(labels[0])}." if labels else ""
    if not source.is_dir():
        return CliptuneError(
            f"{source} has {found}. Label a picture of another, or list them all with --classes."
            + hint
        )
    return CliptuneError(
        f"{source} has {found}. Give the folder just above two or more class folders. If that is "
        f"no class, add --unlabelled and list them with --classes.{hint}"
    )


def _refuse_joined(labels: Sequence[str], splits: Splits, reading: Reading) -> None:
    """--classes says that such a name is meant as one. For single labels, a folder does too."""
    meant, joined = set(map(label_key, reading.classes)), joined_names(labels)
    if joined and not reading.multi_label:
        folders = {Path(str(item.picture)).parent for items in splits.values() for item in items}
        meant |= {label_key(part) for folder in folders for part in folder.parts}
    for label in joined:
        if label_key(label) in meant or not (reading.multi_label or re.search("[|;]", label)):
            continue
        remedy = "Join the names by |" if reading.multi_label else "Add --multi-label"
        raise CliptuneError(
            f"The label {label!r} looks like several. {remedy}; or, if it is one class, list all "
            "the classes with --classes."
        )


def _merged(items: Collection) -> list[Item[int]]:
    """A file that lies in several class folders is one picture, with all of those labels."""
    return [
        copies[0]._replace(labels=tuple(sorted({label for one in copies for label in one.labels})))
        for copies in grouped(items, lambda item: identity_of(item.picture)).values()
    ]


def _members(name: str, merged: Mapping[str, str]) -> list[str]:
    return [old for old, new in merged.items() if label_key(new) == label_key(name)]


def _with_merged_classes(
    merged: Mapping[str, str], labels: list[str], splits: Splits, table: NameTable
) -> tuple[list[str], Splits, NameTable]:
    """`merged` has the class that some of the labels become."""
    for name in dict.fromkeys(merged.values()):
        members = some_of(_members(name, merged))
        logger.warning(
            "These have one name in --names, so they are one class, %s: %s.", name, members
        )
    fewer = sorted({merged.get(label, label) for label in labels}, key=spelling_key)
    index = [fewer.index(merged.get(label, label)) for label in labels]

    def renumbered(own: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({index[old] for old in own}))

    for items in splits.values():
        for at, item in enumerate(items):
            guess = item.guess and renumbered(item.guess)
            items[at] = item._replace(labels=renumbered(item.labels), guess=guess)
    by_key = {label_key(old): new for old, new in merged.items()}
    return fewer, splits, {by_key.get(label_key(old), old): own for old, own in table.items()}


def _only_of(reading: Reading, labels: list[str], splits: Splits) -> tuple[list[str], Splits]:
    """Without the classes that --classes lacks. Zeros that a spreadsheet dropped come back."""
    wanted = {label_key(label): label for label in reading.classes}
    keys = list(map(label_key, labels))
    if dropped := [label for label, key in zip(labels, keys, strict=True) if key not in wanted]:
        along = "" if reading.multi_label else " with their pictures"
        logger.warning("Not in --classes, so left out%s: %s.", along, some_of(dropped))
    kept = [old for old, key in enumerate(keys) if key in wanted]
    index, fewer = {old: new for new, old in enumerate(kept)}, Splits(list)
    for split, items in splits.items():
        for item in items:
            own = tuple(index[old] for old in item.labels if old in index)
            if own or reading.multi_label:
                guess = item.guess and tuple(index[old] for old in item.guess if old in index)
                fewer[split].append(item._replace(labels=own, guess=guess))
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
        if none := sum(not item.labels for item in items):
            each.insert(0, f"{NO_CLASS} {none:,}")
        logger.info("Found in %s: %s (%s).", split, found, some_of(each, MAX_CLASSES_SHOWN))


def _counted(count: int, thing: str, plural: str = "s") -> str:
    return f"{count:,} {thing}{plural * (count != 1)}"


def _unlabelled(
    root: Path, typed: Sequence[str], names: str | None, exclude: Sequence[str]
) -> FitInputs:
    pictures = pictures_in(root, exclude)
    if not (typed or names):
        raise CliptuneError(
            f"The pictures in {root} have no labels. Put each in a folder named after its class, "
            "list them in a CSV file of path and class, or say what they may show: --classes cat "
            f"dog. If they are all normal, add --normal {shlex.quote(root.name)}."
        )
    table = read_names(names or None, typed)
    labels = check_classnames(typed or list(table))
    found = f"{_counted(len(pictures), 'picture')} without labels, for {len(labels):,} classes"
    logger.info("Found %s (%s).", found, some_of(labels, MAX_CLASSES_SHOWN))
    return FitInputs(root, Classes.named(labels, table), [], pool=[Item(one) for one in pictures])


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
