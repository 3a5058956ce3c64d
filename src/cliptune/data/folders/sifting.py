"""Leaves out the files that are not to be learned from: masks, and what the user has excluded."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from statistics import median

import numpy as np

from cliptune.data.decoding.images import UnreadableImage, read_image
from cliptune.errors import CliptuneError, some_of
from cliptune.grouping import grouped

from .folder_names import words_of

logger = logging.getLogger(__name__)

MASK_WORD = re.compile(
    r"(mask|seg|segmentation|gt|(ground)?truth|label|annotation|ann|trimap|manual)s?"
)
LAST_WORD = re.compile(r"[-_. ][^-_. ]+$")
# In a mask, fewer neighbouring pixels differ than this share, and than this much of a picture's.
MAX_GRAIN, MAX_GRAIN_OF_PICTURES = 0.15, 1 / 3
FILES_OPENED = 5  # Of those that are named alike.


def not_excluded(pictures: Iterable[Path], root: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """A pattern matches the end of a picture's path, or of a folder's between it and `root`."""
    if not patterns:
        yield from pictures
        return
    globs = {one: _slashed(one).removeprefix("**/") for one in patterns}
    if not all(PurePosixPath(glob).parts for glob in globs.values()):
        raise CliptuneError("--exclude takes names or patterns, such as `old` or '*_copy.jpg'.")
    counts = Counter[str]()
    for picture in pictures:
        depth = max(len(picture.parts) - len(root.parts) - 1, 0)
        path = PurePosixPath(_slashed(picture))
        places = [path, *path.parents[:depth]]
        found = [one for one, glob in globs.items() if any(p.match(glob) for p in places)]
        counts.update(found)
        if not found:
            yield picture
    for pattern in globs if root.is_dir() else ():
        level = logging.INFO if counts[pattern] else logging.WARNING
        logger.log(level, "--exclude %s leaves out %s in %s.", pattern, counts[pattern], root)


def without_masks(pictures: list[Path], root: Path, classes: Sequence[str] = ()) -> list[Path]:
    """A mask is named like one or after a picture, and has flat areas where the pictures do not.

    Its name alone is not enough, as `mask` may well be a class. One of `classes` always is.
    """
    stems = Counter((picture.parent, picture.stem) for picture in pictures)
    meant = {word for name in classes for word in words_of(name)}

    def naming(picture: Path) -> tuple[object, ...]:
        """What it has in common with the other masks, if it is one."""
        folder, stem = picture.parent, picture.stem
        words = words_of(" ".join((*picture.parts[len(root.parts) : -1], stem)))
        marks = tuple(word for word in words if MASK_WORD.fullmatch(word) and word not in meant)
        shorter = LAST_WORD.sub("", stem)
        ending = stem[len(shorter) :] if (folder, shorter) in stems else ""
        is_twin = stems[folder, stem] > 1 and picture.suffix.lower() not in (".jpg", ".jpeg")
        ending = re.sub(r"\d", "", ending)
        return (folder, marks, ending, picture.suffix) if marks or ending or is_twin else ()

    by_name = grouped(pictures, naming)
    plain = by_name.pop((), [])
    grains = {name: _grain(files) for name, files in by_name.items()}
    if min(grains.values(), default=1) >= MAX_GRAIN:
        return pictures
    limit = min(
        MAX_GRAIN, MAX_GRAIN_OF_PICTURES * (_grain(plain) if plain else max(grains.values()))
    )
    masks = {file for name, files in by_name.items() if grains[name] < limit for file in files}
    if masks:
        names = [file.relative_to(root) for file in pictures if file in masks]
        logger.warning("Taken for masks, so left out: %d (%s).", len(masks), some_of(names))
    return [picture for picture in pictures if picture not in masks]


def _grain(files: Sequence[Path]) -> float:
    """The usual share of pixels that differ from the next."""
    shares = []
    for file in files[:: -(-len(files) // FILES_OPENED)]:
        with suppress(UnreadableImage):
            pixels = np.asarray(read_image(file))
            shares.append((pixels[:, 1:] != pixels[:, :-1]).any(2).sum() / pixels[..., 0].size)
    return median(shares or [1])


def _slashed(path: object) -> str:
    return str(path).replace("\\", "/").casefold()
