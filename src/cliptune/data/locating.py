"""Finds the picture that a table's cell means: a path, an address on a server, or a bare id."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from cliptune.errors import CliptuneError, some_of

from .base import Split
from .folder_names import is_for_annotations, split_in
from .listing import is_named_as_image, named_images
from .names import label_key

# Label Studio puts eight hexadecimal digits before the name of an upload.
UPLOAD_MARK = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
# Its address of a local file ends in the path. In other addresses, a query is a signature.
ADDRESS = re.compile(r"(?:.*/local-files/\?d=|\w+://[^/]*|(?=/data/upload/))([^?]*)")


def locate(typed: str, folder: Path) -> Path:
    """Allows for Windows' separator, and for macOS storing accents apart from their letters."""
    slashed = os.path.expanduser(typed.replace("\\", "/"))  # noqa: PTH111 (Path's fails on "~a.jpg")
    spellings = (typed, slashed, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD")))
    path = next(filter(os.path.exists, (folder / s for s in spellings)), folder / slashed)
    return from_folder(path, folder)


def from_folder(path: Path, folder: Path) -> Path:
    """Results name an image by its path from the folder, even where that starts with ".."."""
    return path if path.is_relative_to(folder) else folder / os.path.relpath(path, folder.resolve())


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path's fails on a name that is too long)


class PictureIndex:
    """The pictures below a table's folder, by name. The folder is listed when first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._top = folder.parent if is_for_annotations(folder.name) else folder

    def is_picture(self, typed: str) -> bool:
        """Whether a cell could stand for one."""
        if is_named_as_image(typed) or is_file(locate(typed, self.folder)):
            return True
        return bool(typed and self._candidates(_as_path(typed)))

    def search(self, typed: str, where: str, split: Split, label: str = "") -> Path | None:
        """Among pictures of one name, the cell's folders decide, then the split, then the label."""
        wanted = _as_path(typed)
        found = self._candidates(wanted)
        if (parent := label_key(wanted.parent.name)) in self._folder_names:
            found = [path for path in found if label_key(path.parent.name) == parent]
        merits: list[Callable[[Path], int]] = [
            partial(_shared_folders, wanted),
            lambda path: split in map(split_in, path.relative_to(self._top).parts[:-1]),
            lambda path: label_key(path.parent.name) == label_key(label),
            lambda path: not is_for_annotations(path.parent.name),
        ]
        for merit in merits if len(found) > 1 else ():
            best = max(map(merit, found))
            found = [path for path in found if merit(path) == best]
        if len(found) > 1:
            raise CliptuneError(
                f"{where}: {typed!r} could be any of {some_of(found)}. Give its path from "
                f"{self.folder}, or move the others away."
            )
        return found[0] if found else None

    def _candidates(self, wanted: PurePosixPath) -> list[Path]:
        names = wanted.name, UPLOAD_MARK.sub("", f"/{wanted.name}")[1:]
        found = next(filter(None, (self._by_name.get(label_key(name)) for name in names)), [])
        return [path for path in found if wanted.name in (path.name, path.stem)] or found

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """With and without the extension. A spreadsheet drops the zeros before an id."""
        by_name = defaultdict(list)
        for path in map(Path, named_images(self._top)):
            by_name[label_key(path.name)].append(path)
            by_name[label_key(path.stem)].append(path)
        return dict(by_name)

    @cached_property
    def _folder_names(self) -> set[str]:
        folders = {path.parent for paths in self._by_name.values() for path in paths}
        return {label_key(folder.name) for folder in folders - {self._top}}


def _as_path(typed: str) -> PurePosixPath:
    if not (address := ADDRESS.match(typed)):
        return PurePosixPath(typed.replace("\\", "/"))
    path = PurePosixPath(unquote(address[1]).replace("\\", "/"))
    # An upload's folder is the number of its project, which a class's folder may share.
    return PurePosixPath(path.name) if path.is_relative_to("/data/upload") else path


def _shared_folders(wanted: PurePosixPath, path: Path) -> int:
    pairs = zip(reversed(wanted.parent.parts), reversed(path.parent.parts), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
