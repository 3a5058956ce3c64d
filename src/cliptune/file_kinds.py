"""Tells what a file or folder is, for when it was given in the wrong place.

It goes by names and headers: nothing in a file is run, and no weights are loaded. What it is not
sure of has no kind, and is left to the reader that it was given to.
"""

import json
import os
import pickletools
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from enum import Enum
from pathlib import Path

from .errors import CliptuneError
from .files import read_text

MOST_BYTES_READ = 50_000_000

_RUN_FILES = ("results.json", "run.json", "shots.json", "predictions.csv", "log.txt")
_BACKBONE_CONFIGS = ("open_clip_config.json", "config.json")
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.pth")


class Kind(Enum):
    """What it is, and where it goes."""

    EXPORT = (
        "an exported classifier",
        "It is for use outside cliptune; here, give --classifier, --prompt or --model-dir the run "
        "it came from.",
    )
    CHECKPOINT = "a learned prompt's checkpoint", "Give it to --prompt or --model-dir."
    RUN = "a run folder", "Give it to --prompt, --model-dir, `cliptune report` or `compare`."
    RUN_FILE = (
        "one of a run's records",
        "Give its folder to --prompt, --model-dir, `cliptune report` or `compare`.",
    )
    CONFIG = "a config file", "Give it to --config-file or --dataset-config-file."
    PROTOCOL = "a protocol", "Give it to `cliptune reproduce`."
    BACKBONE = "a backbone", "Give it to --backbone."
    BACKBONE_CONFIG = "a backbone's config", "Give its folder to --backbone."
    SPLIT = "a dataset's split file", "It belongs in that dataset's folder under --root."
    PICTURE = "a picture", "Give it to `cliptune predict` or `explain`."
    CLASS_LIST = "a list of class names", "Give it to --classes."
    NAMES = "a table of labels and their names", "Give it to --names."
    TEMPLATES = "a list of templates", "Give it as a trainer's TEMPLATES."


def refuse_misplaced(given: str | os.PathLike[str], wanted: Kind, *also: Kind) -> None:
    """Says what `given` is and where it goes, if it is surely not what is wanted here."""
    kind = kind_of(Path(given).expanduser())
    if kind and kind not in (wanted, *also):
        (what, where), (instead, _) = kind.value, wanted.value
        raise CliptuneError(f"{given} is {what}, not {instead}. {where}")


def kind_of(path: Path) -> Kind | None:
    if path.is_dir():
        return _folder_kind(path)
    if not path.is_file():
        return None
    for recognise in (_run_file, _safetensors, _torch_archive, _picture, _text):
        # Each fails in its own ways on a file that is not of its format.
        with suppress(Exception):
            if kind := recognise(path):
                return kind
    return None


def _folder_kind(folder: Path) -> Kind | None:
    run = _holds(folder, "run.json", "predictions.csv", "*/model*.pth.tar*")
    weights = _holds(folder, *_WEIGHTS)
    if run and not weights:
        return Kind.RUN
    return Kind.BACKBONE if weights and not run and _holds(folder, *_BACKBONE_CONFIGS) else None


def _holds(folder: Path, *patterns: str) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _run_file(path: Path) -> Kind | None:
    in_a_run = path.name in _RUN_FILES and _folder_kind(path.parent) is Kind.RUN
    return Kind.RUN_FILE if in_a_run else None


def _safetensors(path: Path) -> Kind | None:
    with path.open("rb") as file:
        if (length := int.from_bytes(file.read(8), "little")) > MOST_BYTES_READ:
            return None
        header = json.loads(file.read(length))
    if "cliptune_format" in header.get("__metadata__", {}):
        return Kind.EXPORT
    return Kind.BACKBONE if _has_towers(header) else None


def _torch_archive(path: Path) -> Kind | None:
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as pickled:
            operations = pickletools.genops(pickled.read(MOST_BYTES_READ))
    names = {value for _, value, _ in operations if isinstance(value, str)}
    prompt = "state_dict" in names and not names.isdisjoint({"ctx", "prompt_learner.ctx", "about"})
    if prompt == _has_towers(names):
        return None
    return Kind.CHECKPOINT if prompt else Kind.BACKBONE


def _has_towers(names: Collection[str]) -> bool:
    parts = {part for name in names for part in name.split(".")}
    return "logit_scale" in parts and not parts.isdisjoint({"visual", "vision_model"})


def _picture(path: Path) -> Kind:
    from PIL import Image

    with Image.open(path, formats=("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP")):
        return Kind.PICTURE


def _text(path: Path) -> Kind | None:
    if path.stat().st_size > MOST_BYTES_READ:
        return None
    match path.suffix.lower():
        case ".json":
            return _json_kind(json.loads(read_text(path)))
        case ".yaml" | ".yml":
            return _yaml_kind(read_text(path))
        case ".txt":
            return _list_kind([line for line in read_text(path).splitlines() if line.strip()])
    return None


def _json_kind(contents: object) -> Kind | None:
    match contents:
        case {"format": _, "accuracy": _}:
            return Kind.RUN_FILE
        case {"train": [*_], "val": [*_], "test": [*_]} | [[[{"im_path": _}, *_], *_], *_]:
            return Kind.SPLIT
        case {"model_cfg": _} | {"model_type": _}:
            return Kind.BACKBONE_CONFIG
        case dict() if contents and all(isinstance(name, str) for name in contents.values()):
            return Kind.NAMES
        case [*items] if all(isinstance(item, str) for item in items):
            return _list_kind(list(map(str, items)))
    return None


def _yaml_kind(text: str) -> Kind | None:
    keys = set(re.findall(r"(?m)^(\w+)[.:]", text))
    if {"methods", "datasets"} <= {key.lower() for key in keys}:
        return Kind.PROTOCOL
    config = keys & {"DATASET", "DATALOADER", "INPUT", "MODEL", "OPTIM", "TRAINER"}
    return Kind.CONFIG if config else None


def _list_kind(items: list[str]) -> Kind | None:
    if not items or any(":" in item for item in items):  # It may be YAML under another name.
        return None
    if all("{}" in item for item in items):
        return Kind.TEMPLATES
    return Kind.CLASS_LIST if len(items) > 1 else None
