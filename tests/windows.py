"""Windows' paths and locks, emulated."""

import errno
import ntpath
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def other_drive(folder):
    """For `os.path.relpath`, this folder is on D: and all else on C:."""

    def on_a_drive(path):
        path = Path(path).absolute()
        return f"{'D' if path.is_relative_to(folder) else 'C'}:{path}"

    def relpath(path, start=os.curdir):
        return ntpath.relpath(on_a_drive(path), on_a_drive(start)).replace("\\", "/")

    with mock.patch("os.path.relpath", relpath):
        yield


@contextmanager
def held_open(file, tries=float("inf")):
    """As Excel holds a file: it cannot be renamed or replaced, for so many tries."""
    replace = os.replace

    def refusing(source, target, **settings):
        nonlocal tries
        if Path(file).resolve() in (Path(source).resolve(), Path(target).resolve()) and tries > 0:
            tries -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target, **settings)

    with mock.patch("os.replace", refusing):
        yield
