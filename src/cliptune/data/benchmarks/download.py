"""Fetches datasets. What is fetched appears whole or not at all, and a broken transfer resumes."""

import gzip
import hashlib
import json
import logging
import os
import shutil
import tarfile
import zipfile
import zlib
from http import HTTPStatus
from pathlib import Path

import gdown
import requests
from filelock import FileLock
from gdown.exceptions import DownloadError

from cliptune.errors import CliptuneError
from cliptune.files import write_failure
from cliptune.progress import progress_bar

from .sources import Download, Origin

logger = logging.getLogger(__name__)

RETRIES = 3
TIMEOUT_SECONDS = 30
ZIP_START = b"PK\x03\x04"


class BadDownload(Exception):
    """A source did not give what it should have. The message says what it gave."""


def install(download: Download) -> None:
    """Make the target, unless something is there. The work is done in a hidden folder beside it."""
    target = download.target
    work = target.with_name(f".{target.name}.download")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{work}.lock"):
            # Another run may have fetched it while this one waited.
            if not target.is_file() and not any(target.glob("*")):
                _try_sources(download, work)
                shutil.rmtree(work)
    except OSError as error:
        raise write_failure(target, error) from error


def _try_sources(download: Download, work: Path) -> None:
    failures = []
    for source in download.sources:
        logger.info("Downloading %s from %s", download.what, source.url)
        file = work / hashlib.sha256(source.url.encode()).hexdigest()[:16] / "download"
        try:
            _fetch(source.url, file)
            _verify(file, source.checksum)
            _put_in_place(download, source, file)
        except BadDownload as error:
            shutil.rmtree(file.parent)
            failures.append(f"{source.url}: {error}")
        except (DownloadError, requests.RequestException) as error:
            failures.append(f"{source.url}: {' '.join(str(error).split())}")
        else:
            return
        logger.info("That failed.")
    raise CliptuneError(
        "\n  ".join([f"Could not download {download.what}.", *failures])
        + "\nRun the same command again to resume, or fetch it by hand and put it at "
        f"{download.target}."
    )


def _fetch(url: str, file: Path) -> None:
    try:
        _resume(url, file)
    except DownloadError as error:
        # gdown says this of a server that cannot resume, and of one that is merely busy.
        if "byte range" not in str(error):
            raise
        if _cannot_resume(url, sum(part.stat().st_size for part in file.parent.iterdir())):
            shutil.rmtree(file.parent)
        _resume(url, file)


def _cannot_resume(url: str, offset: int) -> bool:
    """Only a server that sends the whole file in place of its rest, or has no rest, is sure."""
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return True
        response.raise_for_status()
        is_page = response.headers.get("Content-Type", "").startswith("text/html")
        return response.status_code == HTTPStatus.OK and not is_page


def _resume(url: str, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with progress_bar(desc="downloading", unit="B", unit_scale=True) as bar:

        def show(received: int, total: int | None) -> None:
            bar.total = total
            bar.update(received - bar.n)

        gdown.download(
            url,
            str(file),
            quiet=True,
            use_cookies=False,
            resume=True,
            progress=show,
            timeout=TIMEOUT_SECONDS,
            retries=RETRIES,
        )


def _verify(file: Path, checksum: str) -> None:
    with file.open("rb") as stream:
        if stream.read(256).lstrip().lower().startswith((b"<!doctype", b"<html")):
            raise BadDownload("it gave a web page in place of the file")
        if checksum:
            logger.info("Verifying the checksum")
            algorithm, expected = checksum.split(":")
            stream.seek(0)
            found = hashlib.file_digest(stream, algorithm).hexdigest()
            if found != expected:
                raise BadDownload(f"its {algorithm} checksum is {found}, not {expected}")


def _put_in_place(download: Download, source: Origin, file: Path) -> None:
    if not (_is_zip(file) or tarfile.is_tarfile(file)):
        _check_is_json(file, download.target)
        file.replace(download.target)
        return
    unpacked = file.with_name("unpacked")
    shutil.rmtree(unpacked, ignore_errors=True)  # Left by a run that was killed.
    try:
        _unpack(file, unpacked)
        if source.inner:
            _unpack(_find(unpacked, source.inner), unpacked)
        found = _find(unpacked, download.marker or download.target.name)
        wanted = found.parent if download.marker else found
        if download.companion:
            companion, kept = wanted.with_name(download.companion), download.target.parent
            if companion.is_file() and not (kept / companion.name).exists():
                companion.replace(kept / companion.name)
        wanted.replace(download.target)
    finally:
        shutil.rmtree(unpacked, ignore_errors=True)


def _check_is_json(file: Path, target: Path) -> None:
    if target.suffix != ".json":
        raise BadDownload("it is not a zip or tar archive")
    try:
        json.loads(file.read_bytes())
    except ValueError as error:
        raise BadDownload("it is not JSON") from error


def _find(folder: Path, name: str) -> Path:
    """Archives differ in how deep they put things. A link's end stands in for the link."""
    for parent, folders, files in os.walk(folder):
        if name in folders or name in files:
            return Path(parent, name).resolve()
    raise BadDownload(f"the archive holds no {name}")


def _unpack(archive: Path, folder: Path) -> None:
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
