"""A user's labelled pictures, from class folders or from a CSV file."""

from collections import defaultdict
from pathlib import Path

from cliptune.errors import CliptuneError

from .base import Datum, Split
from .class_folders import read_class_folders
from .class_names import spelling_key, unify_spellings
from .manifest import find_manifest, read_manifest

SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers")


def read_own_images(source: Path) -> tuple[list[str], defaultdict[Split, list[Datum]]]:
    """The labels in order, and the pictures of each split. With no split, they are for training."""
    if source.suffix.lower() in SPREADSHEETS:
        raise CliptuneError(f"Save {source} as CSV (UTF-8), and give that file.")
    manifest = find_manifest(source) if source.is_dir() else source
    examples = read_manifest(manifest) if manifest else read_class_folders(source)
    classes = unify_spellings(example.classname for example in examples)
    groups = unify_spellings(example.group for example in examples)
    labels = sorted(set(classes.values()), key=spelling_key)
    indices = {label: index for index, label in enumerate(labels)}
    splits: defaultdict[Split, list[Datum]] = defaultdict(list)
    for path, classname, split, group in examples:
        label = classes[classname]
        splits[split or "train"].append(Datum(str(path), indices[label], 0, label, groups[group]))
    return labels, splits
