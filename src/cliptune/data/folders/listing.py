"""Finds the images in a folder, among whatever else has gathered there."""

import logging
import os
import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path

from PIL import Image

from cliptune.data.decoding.images import open_header
from cliptune.data.decoding.sensors import RAW_SUFFIXES
from cliptune.errors import CliptuneError, some_of

logger = logging.getLogger(__name__)

PATHS_IN_A_BLOCK = 1000
JUNK = {
    *("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "system volume information"),
    # File servers keep previews, deleted files and snapshots inside a shared folder.
    *("@eadir", "@__thumb", "$recycle.bin", "#recycle", "@recycle", "recycler", "lost+found"),
    *("network trash folder", "#snapshot", "~snapshot", "@recently-snapshot"),
}
# Pillow also knows documents, icons and films, which are not a folder's pictures.
FORMATS = {"AVIF", "BMP", "GIF", "HEIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"}
IMAGE_SUFFIXES = (
    *(suffix for suffix, format in Image.registered_extensions().items() if format in FORMATS),
    *RAW_SUFFIXES,
    *(".heic", ".heics", ".heif", ".heifs", ".hif"),
    # Listed although they may not be decoded, so that reading them fails with their name.
    *(".avif", ".jxl", ".svg", ".tga"),
)


def find_images(folder: str | Path) -> list[Path]:
    """Every image in and below a folder, sorted, known by its extension or else by its content."""
    return list(each_image(folder))


def each_image(folder: str | Path) -> Iterator[Path]:
    others = PathList()
    for file in walk(folder):
        if is_named_as_image(file) or _starts_as_image(file):
            yield Path(file)
        else:
            others.append(Path(os.path.relpath(file, folder)))
    if others:
        logger.info("Not images, so left out of %s: %s.", folder, some_of(others))


class PathList(Collection[Path]):
    """It keeps them compressed, in a few bytes each, where a list would take hundreds."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._blocks: list[bytes] = []
        self._last: list[bytes] = []
        for path in paths:
            self.append(path)

    def append(self, path: Path) -> None:
        self._last.append(os.fsencode(path))
        if len(self._last) == PATHS_IN_A_BLOCK:
            self._blocks.append(zlib.compress(b"\0".join(self._last)))
            self._last = []

    def __iter__(self) -> Iterator[Path]:
        blocks = (zlib.decompress(block).split(b"\0") for block in self._blocks)
        return (Path(os.fsdecode(path)) for block in chain(blocks, [self._last]) for path in block)

    def __len__(self) -> int:
        return PATHS_IN_A_BLOCK * len(self._blocks) + len(self._last)

    def __contains__(self, path: object) -> bool:
        return any(path == one for one in self)


def named_images(folder: str | Path) -> Iterator[str]:
    """The files in and below a folder that have an image's extension, sorted. Opens none."""
    return filter(is_named_as_image, walk(folder))


def is_named_as_image(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What lies directly in a folder, sorted by name, without hidden and system files."""
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if not e.name.startswith(".") and e.name.lower() not in JUNK]
    except OSError as error:
        raise CliptuneError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: entry.name)


def walk(folder: str | Path, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file in and below a folder, sorted. Links are followed, but not in a circle."""
    real = os.path.realpath(folder)
    if any(Path(parent).is_relative_to(real) for parent in _above):
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, (*_above, real))
        else:
            yield entry.path


def _starts_as_image(file: str) -> bool:
    if not Path(file).is_file():  # Opening a pipe would wait for ever.
        return False
    with Path(file).open("rb") as stream:
        try:
            return open_header(stream).format in FORMATS
        except Exception as error:  # Pillow's readers raise every kind of error on other files.
            return isinstance(error, Image.DecompressionBombError)
