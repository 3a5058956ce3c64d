"""Where cliptune keeps things, and how it reads text and writes files."""

import os
import uuid
from importlib import resources
from pathlib import Path

from .errors import CliptuneError

DEFAULT_DATA_ROOT = "./data"


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cliptune"


def configs_dir() -> Path:
    return Path(str(resources.files("cliptune.configs")))


def data_root(given: str = "") -> Path:
    """The folder that holds the datasets: the given one, else $DATA, else ./data."""
    return Path(given or os.environ.get("DATA") or DEFAULT_DATA_ROOT).expanduser()


def read_text(path: Path) -> str:
    """The contents of a UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CliptuneError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise CliptuneError(f"Cannot read {path}: {error.strerror}.") from error


def write_atomically(path: Path, content: str | bytes, durable: bool = True) -> None:
    """Write a file so that it is, at every moment, either as it was or whole.

    Without `durable` that holds if the program dies, but not if the machine does.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            # File names that are not UTF-8 reach Python as surrogates; give the bytes back.
            file.write(
                content.encode(errors="surrogateescape") if isinstance(content, str) else content
            )
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_failure(path: Path, error: OSError) -> CliptuneError:
    return CliptuneError(
        f"Cannot write {path}: {error.strerror}. Make room or choose another place, "
        "then run the same command again; finished work is kept."
    )
