"""Finds a mistyped path before torch is imported, which takes seconds."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from cliptune.errors import CliptuneError

# What each argument takes, of those that a command lists as its INPUTS.
WANTED = {
    **dict.fromkeys(("image", "images"), "Give a picture, or a folder of them."),
    **dict.fromkeys(("first", "second"), "Give the folder of one finished run."),
    **dict.fromkeys(("model_dir", "model_dirs"), "--model-dir takes a run folder or a checkpoint."),
    "folder": "Give the folder that holds the runs.",
    "pictures": "Give a folder of pictures, or for `fit` a CSV file.",
    "pool": "--pool takes a folder of pictures.",
    "classifier": "Give the --output of `fit` or `label`, or a run folder.",
    "prompt": "Give the --output of `fit` or `label`, a run folder or a checkpoint.",
    "names": "--names takes a JSON or a CSV file of labels and their names.",
    "checked": "--checked takes the file that `suggest --random` writes.",
    "plugin": "--plugin takes a Python file, or a folder.",
}


def check_inputs(args: Namespace, names: Sequence[str]) -> None:
    """Of several pictures, one that exists is enough."""
    given = vars(args)
    for name in names:
        paths = given[name] if isinstance(given[name], list) else [*filter(None, [given[name]])]
        missing = [path for path in paths if not os.path.lexists(os.path.expanduser(path))]  # noqa: PTH111
        if missing and (name != "images" or missing == paths):
            raise CliptuneError(f"{missing[0]} does not exist. Check its path. {WANTED[name]}")
    match given.get("classes"):
        case [only] if not (file := Path(only).expanduser()).is_file():
            what = "a folder" if file.is_dir() else "one name, and there is no such file"
            raise CliptuneError(
                f"--classes {only} is {what}. Give two or more names with spaces between them, or "
                "a file with one name a line."
            )
    folders = {"dataset_config_file": "datasets", "config_file": f"trainers/{given.get('trainer')}"}
    for name in filter(given.get, folders):
        from cliptune.config_files import find_config

        find_config(given[name], folders[name])
