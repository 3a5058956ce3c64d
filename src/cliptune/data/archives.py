"""Unpacks archives that came from the web."""

import gzip
import tarfile
import zipfile
import zlib
from pathlib import Path

from cliptune.progress import progress_bar

ZIP_START = b"PK\x03\x04"


class BadDownload(Exception):
    """A source did not give what it should have. The message says what it gave."""


def is_archive(file: Path) -> bool:
    return _is_zip(file) or tarfile.is_tarfile(file)


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip or tar file, whatever its name. Nothing is written outside `folder`."""
    try:
        if _is_zip(archive):
            with zipfile.ZipFile(archive) as zipped:
                for name in progress_bar(zipped.namelist(), desc="unpacking", unit="file"):
                    if _is_wanted(name):
                        zipped.extract(name, folder)
        else:
            with tarfile.open(archive) as tar:
                # The filter refuses links that point outside, and device files. Given an iterator,
                # the bar does not ask for a length, which would cost a pass over the archive.
                members = progress_bar(iter(tar), desc="unpacking", unit="file")
                tar.extractall(folder, (m for m in members if _is_wanted(m.name)), filter="data")
    except tarfile.FilterError as error:
        raise BadDownload(f"the archive is unsafe: {error}") from error
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadDownload(f"the archive is damaged: {error}") from error


def _is_zip(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(ZIP_START)) == ZIP_START


def _is_wanted(name: str) -> bool:
    path = Path(name)
    if path.anchor or ".." in path.parts:
        raise BadDownload(f"the archive is unsafe: {name!r} leaves the folder")
    # A stranger's pickles would run as code in CoOp, if it shares this data folder.
    return path.suffix != ".pkl" and "__MACOSX" not in path.parts
