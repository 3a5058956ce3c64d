"""Unpacks a user's zip file into the cache, once."""

import logging
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.files import cache_dir, content_digest

logger = logging.getLogger(__name__)

MAX_GROWTH = 200  # Pictures hardly shrink in an archive, and even blank ones less than this.


def archives_dir() -> Path:
    return cache_dir() / "archives"


def unpacked(archive: Path) -> Path:
    """The folder with its contents. zipfile writes nothing outside it, and makes no links."""
    folder = archives_dir() / str(content_digest(archive))
    if not folder.is_dir():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as work:
                _extract(archive, Path(work, "contents"))
                if not folder.is_dir():  # Another command may have been quicker.
                    Path(work, "contents").rename(folder)
        except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as why:
            raise CliptuneError(
                f"Cannot unpack {archive}: {why}. Unpack it yourself, and give its folder."
            ) from why
    logger.info("%s is unpacked in %s.", archive, folder)
    return folder


def _extract(archive: Path, folder: Path) -> None:
    folder.mkdir()
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:  # macOS does not mark it.
        size = sum(member.file_size for member in zipped.infolist())
        if size > min(MAX_GROWTH * archive.stat().st_size, shutil.disk_usage(folder).free):
            raise ValueError(f"it would take {size / 1e6:,.0f} MB")
        for member in zipped.infolist():
            member.filename = member.filename.replace("\\", "/")  # As PowerShell wrote them.
            zipped.extract(member, folder)
