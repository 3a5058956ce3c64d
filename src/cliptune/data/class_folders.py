"""Reads a user's folder of class folders, with or without train, val and test above them."""

import logging
from pathlib import Path

from cliptune.errors import CliptuneError, some_of

from .base import Split
from .listing import find_images, subfolders
from .pictures import Item

logger = logging.getLogger(__name__)

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}

Listed = tuple[Split, Item[str]]  # Pictures that come with no split are for training.


def read_class_folders(root: Path) -> list[Listed]:
    return _read(root, find_images(root))


def _read(folder: Path, images: list[Path]) -> list[Listed]:
    contents = _by_subfolder(folder, images)
    splits = _split_folders(contents)
    if splits:
        if others := [str(other) for other in contents if other not in splits]:
            logger.warning("Not train, val or test, so left out: %s.", some_of(others))
        return [
            example
            for sub, split in splits.items()
            for example in _examples(sub, _by_subfolder(sub, contents[sub]), split)
        ]
    if len(contents) == 1:
        [(only, inside)] = contents.items()
        if _holds_only_folders(only, inside):  # Unzipping often adds a level.
            return _read(only, inside)
    return _examples(folder, contents, "train")


def _split_folders(contents: dict[Path, list[Path]]) -> dict[Path, Split]:
    """The subfolders that are splits. Beside `car` and `bus`, `train` is a class."""
    named = {
        sub: SPLIT_NAMES[sub.name.lower()] for sub in contents if sub.name.lower() in SPLIT_NAMES
    }
    nested = [sub for sub in named if _holds_only_folders(sub, contents[sub])]
    if len(named) == len(contents) or len(nested) > 1:
        return named
    if nested:
        others = some_of([sub.name for sub in contents if sub not in named])
        raise CliptuneError(
            f"Is {nested[0]} a split or a class? It holds folders, but beside it lie {others}. "
            "Move those away, or list the images in a CSV file."
        )
    return {}


def _examples(folder: Path, classes: dict[Path, list[Path]], split: Split) -> list[Listed]:
    if not classes:
        raise CliptuneError(
            f"{folder} has no class folders with images. Put each image in a folder named after "
            "its class, or give --root a CSV file of path and class. To classify images that have "
            "no labels, use `cliptune predict`."
        )
    for sub, images in classes.items():
        inner = {SPLIT_NAMES.get(image.relative_to(sub).parts[0].lower()) for image in images}
        if {"train", "test"} <= inner or {"train", "val"} <= inner:
            raise CliptuneError(
                f"{sub} would be a class, but it holds splits. Arrange the images as "
                "train/CLASS/ and test/CLASS/, and give --root the folder just above those."
            )
    return [(split, Item(image, (sub.name,))) for sub in classes for image in classes[sub]]


def _by_subfolder(folder: Path, images: list[Path]) -> dict[Path, list[Path]]:
    """The images below each subfolder that has any."""
    depth = len(folder.parts)
    below: dict[str, list[Path]] = {sub.name: [] for sub in subfolders(folder)}
    loose: list[Path] = []
    for image in images:
        below.get(image.parts[depth], loose).append(image)
    contents = {folder / name: inside for name, inside in below.items() if inside}
    if contents and loose:
        logger.warning("In no class folder, so left out: %s.", some_of(loose))
    if contents and (empty := [name for name, inside in below.items() if not inside]):
        logger.warning("Folders of %s without images, so left out: %s.", folder, some_of(empty))
    return contents


def _holds_only_folders(folder: Path, images: list[Path]) -> bool:
    return all(image.parent != folder for image in images)
