"""Reads the splits and the classes of a user's pictures from the folders that they lie in."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from cliptune.data.base import Split
from cliptune.data.names import label_key
from cliptune.data.pictures import Item
from cliptune.errors import CliptuneError, some_of

from .folder_names import (
    PLAIN_SPLITS,
    are_holders,
    is_for_annotations,
    is_for_unlabelled,
    split_in,
    stem_of,
)
from .listing import named_images, subfolders

logger = logging.getLogger(__name__)

Listed = tuple[Split | None, Item[str]]
Contents = dict[Path, list[Path]]  # The pictures below each subfolder that has any.


class UnclearClasses(CliptuneError):
    """Several folders or columns could be the classes. Each command adds its way to say which."""


class ClassFolders:
    """`found` has the pictures, with no label where no folder gives one. `levels` are the folders
    above the classes, where a table may lie. `classes` are those that the user named, if any.
    """

    def __init__(self, classes: Iterable[str] = ()) -> None:
        self.found: dict[Path, Listed] = {}
        self.levels: list[Path] = []
        self.classes: set[Path] = set()
        self._named = set(map(label_key, classes))
        self._seen: set[str] = set()

    def read(self, folder: Path, images: list[Path], split: Split | None = None) -> None:
        self.levels.append(folder)
        self.found |= {image: (split, Item(image)) for image in images}
        contents = by_subfolder(folder, images)
        if not (contents := {s: i for s, i in contents.items() if self._may_be_labelled(s)}):
            return
        if self._are_named(contents):
            self._read_classes(contents, split)
        elif split is None and (splits := self._split_folders(contents)):
            self._read_splits(contents, splits)
        elif holders := self._holders(contents, split):
            self._leave_out(contents, holders, "Not the pictures themselves")
            for sub in holders:
                if label_key(sub.name) in self._named:  # Its neighbours have kinds within them.
                    self._read_classes({sub: contents[sub]}, split)
                else:
                    self.read(sub, contents[sub], split)
        else:
            self._read_classes(contents, split)

    def _may_be_labelled(self, folder: Path) -> bool:
        return label_key(folder.name) in self._named or not is_for_unlabelled(folder.name)

    def _are_named(self, contents: Contents) -> bool:
        named = [sub for sub in contents if label_key(sub.name) in self._named]
        is_alone = len(named) == len(contents) == 1 and not split_in(named[0].name)
        return len(named) > 1 or is_alone

    def _split_folders(self, contents: Contents) -> dict[Path, Split]:
        """Beside `car` and `bus`, `train` is a class; and so are `toy_train` and `test_tube`."""
        by_stem: dict[str, dict[Path, Split]] = defaultdict(dict)
        for sub in contents:
            if split := split_in(sub.name):
                by_stem[stem_of(sub.name)][sub] = split
        for _, alike in sorted(by_stem.items()):
            if len(set(alike.values())) > 1:
                return alike | by_stem[""]
        loosely = {sub: split for alike in by_stem.values() for sub, split in alike.items()}
        if len({split for sub, split in loosely.items() if _inner_names(sub, contents[sub])}) > 1:
            return loosely
        named = by_stem[""]
        if len(named) == len(contents):
            return named
        nested = [sub for sub in named if _inner_names(sub, contents[sub])]
        if nested and not self._named:
            others = some_of([sub.name for sub in contents if sub not in named])
            raise UnclearClasses(
                f"Is {nested[0]} a split or a class? It holds folders, but beside it lie {others}. "
                f"If it is a split, give it in place of {nested[0].parent}."
            )
        return named if nested else {}

    def _read_splits(self, contents: Contents, splits: dict[Path, Split]) -> None:
        self._leave_out(contents, splits, "Not train, val or test")
        # The training classes come first, as they tell a class from a holder in the other splits.
        for sub in sorted(splits, key=lambda sub: splits[sub] != "train"):
            self.read(sub, contents[sub], splits[sub])

    def _holders(self, contents: Contents, split: Split | None) -> list[Path]:
        """The subfolders to look into, if they are not classes."""
        if any(label_key(sub.name) in self._seen for sub in contents):
            return []
        main = [sub for sub in contents if not is_for_annotations(sub.name)]
        if are_holders(sub.name for sub in main):
            return main
        if len(contents) > 1:
            return list(contents) if self._have_classes_inside(contents) else []
        [(only, inside)] = contents.items()
        # Unzipping often adds a level, and Keras wants one above pictures that have no labels.
        is_level = _holds_only_folders(only, inside) or len(by_subfolder(only, inside)) > 1
        is_stranger = split is not None and (len(self._seen) > 1 or bool(split_in(only.name)))
        return [only] if is_level or is_stranger else []

    def _have_classes_inside(self, contents: Contents) -> bool:
        """In `colour/apple` and `grey/apple`, as in `cat/indoors` and `dog/indoors`, either level
        could be the classes. Numbers below words are taken for dates, films or batches.
        """
        inner = Counter(name for sub in contents for name in _inner_names(sub, contents[sub]))
        if (self._named | self._seen) & set(map(label_key, inner)):
            return True
        are_numbered = all(re.search(r"\d", sub.name) for sub in contents)
        shared = [name for name, count in inner.items() if count > 1 and not split_in(name)]
        shared = [name for name in shared if are_numbered or not re.search(r"\d", name)]
        if len(shared) < 2 or all(name.isdecimal() and len(name) > 1 for name in shared):
            return False
        outer, first = some_of([sub.name for sub in contents]), next(iter(contents))
        if are_numbered or len(shared) >= len(contents):
            raise UnclearClasses(
                f"In {first.parent}, the classes could be {outer}, or the folders inside those: "
                f"{some_of(shared)}. To use one folder alone, give it, such as {first}."
            )
        logger.warning("Taking %s for the classes, and not %s in them.", outer, some_of(shared))
        return False

    def _read_classes(self, contents: Contents, split: Split | None) -> None:
        if len(contents) == 1:  # It may be no class at all, but hold a table.
            self.levels += contents
        inner = {sub: _splits_inside(sub, images) for sub, images in contents.items()}
        has_splits = split is None and any(len(set(own.values())) > 1 for own in inner.values())
        for sub, images in contents.items():
            self.classes.add(sub)
            self._seen.add(label_key(sub.name))
            self.found |= {one: (split, Item(one, (self._class_of(one, sub),))) for one in images}
            for part, own in inner[sub].items() if has_splits else ():
                below = [image for image in images if image.is_relative_to(part)]
                if len(_inner_names(part, below)) > 1 and not self._named:
                    raise UnclearClasses(
                        f"{sub} would be a class, but it holds splits with folders in them. If it "
                        f"is a dataset, give it in place of {sub.parent}."
                    )
                self.found |= {image: (own, Item(image, (sub.name,))) for image in below}

    def _class_of(self, image: Path, folder: Path) -> str:
        """In a tree of kinds, the classes that the user named may lie at any depth."""
        below = image.parts[len(folder.parts) - 1 : -1] if self._named else ()
        return next((name for name in below if label_key(name) in self._named), folder.name)

    def _leave_out(self, contents: Contents, kept: Collection[Path], reason: str) -> None:
        if others := [sub for sub in contents if sub not in kept]:
            logger.warning("%s, so left out: %s.", reason, some_of(others))
        for sub in others:
            for image in contents[sub]:
                del self.found[image]


def read_literally(folder: Path, images: list[Path]) -> list[Listed]:
    """As the first two releases did: any folder but train, val and test is a class."""
    contents = by_subfolder(folder, images)
    named = {sub: split for sub in contents if (split := PLAIN_SPLITS.get(sub.name.lower()))}
    nested = [sub for sub in contents if _holds_only_folders(sub, contents[sub])]
    levels: list[tuple[Split | None, Contents]] = [(None, contents)]
    if len(named) == len(contents) or len(named.keys() & nested) > 1:
        levels = [(split, by_subfolder(sub, contents[sub])) for sub, split in named.items()]
    elif len(contents) == len(nested) == 1:
        return read_literally(nested[0], contents[nested[0]])
    return [
        (split, Item(image, (sub.name,)))
        for split, classes in levels
        for sub, inside in classes.items()
        for image in inside
    ]


def by_subfolder(folder: Path, images: list[Path]) -> Contents:
    depth = len(folder.parts)
    below = defaultdict(list)
    for image in images:
        if len(parts := image.parts) > depth + 1:
            below[parts[depth]].append(image)
    return {folder / name: inside for name, inside in below.items()}


def warn_of_empty_classes(classes: Collection[Path]) -> None:
    """Of the folders without pictures that lie beside these."""
    for parent in sorted({folder.parent for folder in classes}):
        others = (sub for sub in subfolders(parent) if sub not in classes)
        if empty := [sub.name for sub in others if not any(named_images(sub))]:
            logger.warning("Folders of %s without images, so left out: %s.", parent, some_of(empty))


def _inner_names(folder: Path, images: list[Path]) -> list[str]:
    """Of the subfolders that could be classes. There are none if the folder has loose pictures."""
    names = [sub.name for sub in by_subfolder(folder, images) if not is_for_annotations(sub.name)]
    return names if _holds_only_folders(folder, images) and not are_holders(names) else []


def _splits_inside(folder: Path, images: list[Path]) -> dict[Path, Split]:
    subs = (sub for sub in by_subfolder(folder, images) if not stem_of(sub.name))
    return {sub: split for sub in subs if (split := split_in(sub.name))}


def _holds_only_folders(folder: Path, images: list[Path]) -> bool:
    depth = len(folder.parts)
    return all(len(image.parts) > depth + 1 for image in images)
