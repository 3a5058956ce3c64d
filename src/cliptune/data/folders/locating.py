"""Finds the picture that a table's row means: by path, address on a server, bare id or content."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from cliptune.data.base import Split
from cliptune.data.names import label_key
from cliptune.errors import CliptuneError, some_of
from cliptune.files import content_digest, relative_path
from cliptune.grouping import grouped

from .folder_names import is_for_annotations, split_in
from .listing import is_named_as_image, named_images, walk

logger = logging.getLogger(__name__)

# Letters come first, or a spreadsheet would take some for numbers. The file's size may follow.
CHECKSUM_FORM, DIGEST_END = re.compile(r"sha-[0-9a-f]{16}(-\d+)?"), 20
MAX_FILES_AROUND = 50_000  # The folder around a table may be someone's whole home.
ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # Of a name that is not UTF-8.
# Label Studio puts eight hexadecimal digits before the name of an upload.
UPLOAD_MARK = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
# Its address of a local file ends in the path. In other addresses, a query is a signature.
ADDRESS = re.compile(r"(?:.*/local-files/\?d=|\w+://[^/]*|(?=/data/upload/))([^?]*)")


def locate(typed: str, folder: Path) -> Path:
    """Allows for Windows' separator, and for macOS storing accents apart from their letters."""
    typed = ESCAPED_BYTE.sub(lambda escape: chr(int(escape[1], 16)), typed)
    slashed = os.path.expanduser(typed.replace("\\", "/"))  # noqa: PTH111 (Path's fails on "~a.jpg")
    spellings = (typed, slashed, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD")))
    path = next(filter(os.path.exists, (folder / s for s in spellings)), folder / slashed)
    return from_folder(path, folder)


def from_folder(path: Path, folder: Path) -> Path:
    """Results name an image by its path from the folder, even where that starts with ".."."""
    return path if path.is_relative_to(folder) else folder / relative_path(path, folder.resolve())


def real_path(picture: Path) -> Path:
    """A picture that is itself a link keeps its own name."""
    return picture.parent.resolve() / picture.name


def checksum_of(picture: Path, with_size: bool = True) -> str:
    """Empty if it cannot be read. The size lets a search pass over most files unopened."""
    digest = is_file(picture) and content_digest(picture)
    return f"sha-{digest}" + f"-{_size_of(picture)}" * with_size if digest else ""


def checksum_in(cell: str) -> str:
    """A column of that name may as well be another tool's."""
    return cell if CHECKSUM_FORM.fullmatch(cell) else ""


def follow(
    listed: Sequence[tuple[Path, str]], folder: Path, pictures: Iterable[Path] = ()
) -> list[Path | None]:
    """Where the pictures with these paths and checksums are now; None for one that is nowhere.

    One with no checksum keeps its path. The others are sought among `pictures`, and then around
    their old places and the `folder` of their table.
    """
    found = [None if own and not checksum_of(at).startswith(own) else at for at, own in listed]
    lost = [at for at, path in enumerate(found) if not path]
    if not (wanted := grouped(lost, lambda at: listed[at][1][:DIGEST_END])):
        return found
    sizes, left = {listed[at][1][DIGEST_END + 1 :] for at in lost}, len(lost)
    taken = {real_path(path) for path in found if path}
    for picture in chain(pictures, _pictures_around([path for path, _ in listed], folder)):
        if "" in sizes or _size_of(picture) in sizes:
            rows, picture = wanted.get(checksum_of(picture)[:DIGEST_END]), real_path(picture)
            if rows and picture not in taken:
                found[rows.pop(0)] = picture
                taken.add(picture)
                if not (left := left - 1):
                    break
    if moves := [f"{listed[at][0]} to {found[at]}" for at in lost if found[at]]:
        logger.info("Labels follow the pictures that have moved: %s.", some_of(moves, 3))
    return found


def _pictures_around(paths: Sequence[Path], folder: Path) -> Iterator[Path]:
    """In the folder that they shared, the table's, and the one above if that holds them both."""
    folder, shared = folder.resolve(), folder.resolve()
    with suppress(ValueError):  # They are on several drives.
        shared = Path(os.path.commonpath({path.parent for path in map(real_path, paths)}))
    is_beside = shared.is_relative_to(folder.parent) and not shared.is_relative_to(folder)
    for top in dict.fromkeys((shared, folder.parent if is_beside else folder)):
        if top.is_dir() and top != top.parent:
            logger.info("Looking below %s for pictures that have moved...", top)
            with suppress(CliptuneError):  # A folder may be closed to us.
                files = islice(walk(top), None if top == shared else MAX_FILES_AROUND)
                yield from map(Path, filter(is_named_as_image, files))


def _size_of(file: Path) -> str:
    with suppress(OSError):
        return str(file.stat().st_size)
    return ""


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
