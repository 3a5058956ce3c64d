"""Where cliptune keeps things, and how it reads text and writes files."""

import hashlib
import os
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import resources
from pathlib import Path

from .errors import CliptuneError

DEFAULT_DATA_ROOT = "./data"
REMEMBERED_DIGESTS = 200_000
PAUSES = (0.01, 0.04, 0.15)  # In seconds, between tries at a file that is open elsewhere.

Content = str | bytes | Iterable[bytes]
Replaces = Callable[[Path], bool]


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cliptune"


def configs_dir() -> Path:
    return Path(str(resources.files("cliptune.configs")))


def data_root(given: str = "") -> Path:
    """The folder that holds the datasets: the given one, else $DATA, else ./data."""
    return Path(given or os.environ.get("DATA") or DEFAULT_DATA_ROOT).expanduser()


def relative_path(path: str | Path, start: str | Path) -> str:
    """With forward slashes. From one of Windows' drives to another, it is the whole path."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return Path(path).absolute().as_posix()


def read_text(path: Path) -> str:
    """The contents of a UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CliptuneError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise CliptuneError(f"Cannot read {path}: {error.strerror}.") from error


def content_digest(path: Path) -> str | None:
    """None for a file that cannot be opened; reading its picture will say why."""
    try:
        status = path.stat()
        # A copy may keep the first of these times, and on Windows the second never changes.
        times = status.st_mtime_ns, status.st_ctime_ns
        return _read_digest(path, status.st_ino, status.st_size, *times)
    except OSError:
        return None


@lru_cache(REMEMBERED_DIGESTS)
def _read_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def bytes_digest(content: bytes | bytearray | memoryview) -> str:
    """What `content_digest` gives for a file of them."""
    return hashlib.sha256(content).hexdigest()[:16]


def digest(lines: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for line in lines:
        hashed.update(f"{line}\n".encode(errors="surrogateescape"))
    return hashed.hexdigest()[:16]


def write_atomically(
    path: Path, content: Content, durable: bool = True, replaces: Replaces | None = None
) -> None:
    """`write_files` for one file."""
    write_files({path: content}, durable, replaces)


def write_files(
    contents: Mapping[Path, Content], durable: bool = True, replaces: Replaces | None = None
) -> None:
    """Write each file beside its place, and rename them only once all are whole.

    Without `durable` that protects them if the program dies, but not if the machine does. Give
    `replaces` wherever the user chose the name: it tells whether a file that is there may go.
    """
    partials = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in contents}
    try:
        for path, content in contents.items():
            if replaces:
                check_replaceable(path, replaces)
            path.parent.mkdir(parents=True, exist_ok=True)
            with partials[path].open("wb") as file:
                # File names that are not UTF-8 reach Python as surrogates; give the bytes back.
                if isinstance(content, str):
                    content = content.encode(errors="surrogateescape")
                file.writelines([content] if isinstance(content, bytes) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        for path in filter(Path.is_file, list(partials)[1:]):
            _rename(path, path)  # Windows refuses this of an open file, while the set is whole.
        for path, partial in partials.items():
            _rename(partial, path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        for partial in filter(Path.exists, partials.values()):
            partial.unlink()


def _rename(source: Path, target: Path) -> None:
    """Windows renames no file that is open, as a virus scanner has each new one for a moment."""
    for pause in PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def check_replaceable(path: Path, replaces: Replaces) -> None:
    """For a command to call before its work, as well."""
    if path.is_file() and path.stat().st_size and not replaces(path):
        raise CliptuneError(
            f"{path} exists, and is not an earlier output of this kind. Choose another name, or "
            "remove that file."
        )


def write_failure(path: Path, error: OSError) -> CliptuneError:
    remedy = "Make room or choose another place"
    if isinstance(error, PermissionError):
        remedy = "If a program such as Excel has it open, close it; or choose another place"
    return CliptuneError(
        f"Cannot write {path}: {error.strerror}. {remedy}, then run the same command again; "
        "finished work is kept."
    )
