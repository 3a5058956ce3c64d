"""A public dataset: where it lies, how large it should be, and where it can be had."""

import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cliptune.data.base import DatasetBase, Datum, Split
from cliptune.data.folders.listing import named_images
from cliptune.errors import CliptuneError
from cliptune.files import DEFAULT_DATA_ROOT

from .sources import Download, Origin, Size

logger = logging.getLogger(__name__)

MAX_GIGABYTES_UNASKED = 5


class Benchmark(DatasetBase):
    """A subclass declares:

    places      the folders under the data root that may hold the images; CoOp's comes first
    size        the official counts
    sources     archives to try in turn; none if the set is not open, which `homepage` explains
    gigabytes   about how large the download is
    marker      a name inside the image folder, where archives call that folder otherwise than we do
    """

    is_benchmark = True
    folder: Path
    places: tuple[str, ...]
    size: Size
    sources: tuple[Origin, ...] = ()
    homepage = ""
    gigabytes: float
    marker = ""

    @classmethod
    def locate(cls, root: Path) -> Path | None:
        """The image folder, if the dataset is there."""
        folders = (root / place for place in cls.places)
        return next((f for f in folders if f.is_dir() and any(named_images(f))), None)

    @classmethod
    def missing(cls, root: Path) -> Iterator[Download]:
        """What is still to be fetched. It looks as it goes, as one download may bring the next."""
        if cls.locate(root) is None:
            yield Download(cls.__name__, root / cls.places[0], cls.sources, cls.marker)

    @classmethod
    def download(cls, root: Path) -> None:
        """Fetch whatever is missing, however large."""
        for download in cls.missing(root):
            cls._install(download, root)

    @classmethod
    def absent(cls, download: Download, root: Path, reason: str = "") -> CliptuneError:
        """The error that tells how to get a missing part."""
        command = f"cliptune data download {cls.__name__} --root {shlex.quote(str(root))}"
        remedy = (
            f"run `{command}` (up to about {cls.gigabytes:g} GB)"
            if download.sources
            else f"get it from {cls.homepage} and put it there"
        )
        return CliptuneError(
            f"Cannot find {download.what} at {download.target}. {reason}"
            f"Correct --root or $DATA, or {remedy}."
        )

    def find_root(self, given: str) -> Path:
        root = super().find_root(given)
        for download in self.missing(root):
            if download.optional:
                continue
            if reason := self._reason_not_to_fetch(root):
                raise self.absent(download, root, f"{reason}. ")
            self._install(download, root)
        self.folder = self.locate(root) or root / self.places[0]
        if any(self.top_folder(root).glob("split_fewshot/*.pkl")):
            logger.info("CoOp's split_fewshot/*.pkl caches are not read; the seed draws the shots.")
        return root

    @classmethod
    def top_folder(cls, root: Path) -> Path:
        """The dataset's own folder in CoOp's layout."""
        return root / Path(cls.places[0]).parts[0]

    @classmethod
    def _install(cls, download: Download, root: Path) -> None:
        from .download import install  # gdown is slow to import.

        if not download.sources:
            raise cls.absent(download, root)
        install(download)
        if download in cls.missing(root):
            raise CliptuneError(
                f"{download.target} is in the way: it does not hold {download.what}. Move it away."
            )

    def _reason_not_to_fetch(self, root: Path) -> str:
        if not root.is_dir() and root != Path(DEFAULT_DATA_ROOT).absolute():
            return f"The data root {root} is not a folder, so nothing was downloaded"
        if self.locate(root) is None:
            for above in root.parents[:2]:
                if (found := self.locate(above)) and found.is_relative_to(root):
                    return f"The data root should be the folder above the dataset's, {above}"
            if not self.sources:
                return "It needs a registration"
            if self.gigabytes >= MAX_GIGABYTES_UNASKED:
                return "It is too large to download unasked"
        return "CLIPTUNE_OFFLINE is set" if os.environ.get("CLIPTUNE_OFFLINE") else ""

    def _read(self, split: Split) -> Sequence[Datum]:
        data = self.read_split(split)
        if data:
            self.note_count(f"{split} images", len(data), getattr(self.size, split))
            self.note_count("classes", len(self._all_classnames), self.size.classes)
        return data

    def note_count(self, things: str, found: int, official: int) -> None:
        if found != official:
            self.note(
                f"{self.name} has {found:,} {things} here; the official set has {official:,}."
            )
