"""A user's labelled pictures, from whichever of folders and tables has the labels."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cliptune.config_files import read_config
from cliptune.data.base import Split
from cliptune.data.labels.cells import NO_CLASS
from cliptune.data.names import (
    JOINERS_IN_TABLES,
    label_key,
    spelling_key,
    split_labels,
    unify_spellings,
)
from cliptune.data.pictures import Item
from cliptune.data.tables.annotations import UNMARKED, read_export, read_given_export, read_sidecars
from cliptune.data.tables.csv_files import find_header
from cliptune.data.tables.dialects import is_of_timelapse
from cliptune.data.tables.manifest import OUR_HEADINGS, Manifest, Reading
from cliptune.data.tables.sheets import JSON_SUFFIXES, NoList, names_path_and_class
from cliptune.errors import CliptuneError, some_of
from cliptune.files import data_root, read_text
from cliptune.list_files import tidy

from .class_folders import (
    ClassFolders,
    Listed,
    UnclearClasses,
    read_literally,
    warn_of_empty_classes,
)
from .folder_names import is_for_annotations, split_in, stem_of
from .listing import entries, find_images, is_named_as_image, subfolders
from .sifting import not_excluded, without_masks

logger = logging.getLogger(__name__)

CSV_SUFFIXES = (".csv", ".tsv")
SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers", ".parquet")
# Most files of these kinds list no pictures, so a fault in one stops nothing.
GENERAL_SUFFIXES = (".txt", ".json", ".xml")
# The first two releases did not list these pictures.
LATER_SUFFIXES = (".hif", ".heics", ".heifs", ".crw", ".orf", ".rw2")

Splits = defaultdict[Split, list[Item[int]]]


class OwnImages(NamedTuple):
    labels: list[str]  # In order.
    splits: Splits  # Those with no split are for training.
    unlabelled: Splits


def read_own_images(source: Path, reading: Reading, exclude: Sequence[str] = ()) -> OwnImages:
    if source.is_dir():
        listed = _read_folder(source, reading, exclude)
    elif source.suffix.lower() in SPREADSHEETS:
        raise CliptuneError(f"Save {source} as CSV (UTF-8), and give that file.")
    elif is_named_as_image(source.name):
        raise CliptuneError(f"{source} is one picture. Give a folder of them, or a CSV file.")
    else:
        listed = _not_excluded(_read_manifests([source], reading), source.parent, exclude)
    listed = _with_unmarked(listed, reading)
    key = spelling_key if reading.literal else label_key
    names_in = {label: _names_in(label, reading) for _, item in listed for label in item.labels}
    every_name = (name for _, item in listed for label in item.labels for name in names_in[label])
    spelled = unify_spellings(every_name, key)
    groups = unify_spellings((item.group for _, item in listed), key)
    images = OwnImages(sorted(set(spelled.values()), key=spelling_key), Splits(list), Splits(list))
    indices = {label: index for index, label in enumerate(images.labels)}
    by_key = {key(label): index for label, index in indices.items()}
    for split, (picture, labels, group, is_picked, guess, is_own_answer, _) in listed:
        own = {indices[spelled[name]] for label in labels for name in names_in[label]}
        keys = {key(name) for label in guess or () for name in _names_in(label, reading)}
        guessed = None if guess is None else tuple(sorted(by_key[k] for k in keys if k in by_key))
        item = Item(picture, tuple(sorted(own)), groups[group], is_picked, guessed, is_own_answer)
        (images.splits if labels else images.unlabelled)[split or "train"].append(item)
    return images


def _with_unmarked(listed: list[Listed], reading: Reading) -> list[Listed]:
    """Where only one thing is ever marked, the pictures without a mark are the other class."""
    marked = {label for _, item in listed for label in item.labels} - {UNMARKED}
    rest = (f"no {marked.pop()}",) if len(marked) == 1 else (NO_CLASS,) * reading.multi_label
    return [
        (split, item._replace(labels=rest) if item.labels == (UNMARKED,) else item)
        for split, item in listed
    ]


def _names_in(label: str, reading: Reading) -> list[str]:
    """The classes that a cell or a folder's name stands for."""
    if not reading.multi_label:
        return [label]
    names = split_labels(tidy(label), JOINERS_IN_TABLES)
    return [name for name in names if label_key(name) not in ("", NO_CLASS)]


def layout_for(root: str, resumed: Iterable[str], evaluated: str) -> str:
    """DATASET.LAYOUT, where none is given. A run goes on with the pictures that it began with.

    `resumed` are the run folders that would be continued, and `evaluated` is --model-dir.
    """
    for run in filter(None, (*resumed, evaluated)):
        with suppress(CliptuneError, KeyError):
            config = read_config(Path(run, "config.yaml").expanduser())
            then, now = data_root(config["DATASET.ROOT"]).resolve(), data_root(root).resolve()
            if config["DATASET.NAME"] == "Folder" and (run != evaluated or then == now):
                return config.get("DATASET.LAYOUT", "literal")  # The first releases had no other.
    return "auto"


def _read_folder(root: Path, reading: Reading, exclude: Sequence[str]) -> list[Listed]:
    classes, literal, _ = reading
    if manifests := [file for file in _files(root, CSV_SUFFIXES) if _is_manifest(file, literal)]:
        listed = _read_manifests(manifests, reading)
        if literal or not _are_only_for_testing(listed, root):
            return _not_excluded(listed, root, exclude)
    images = list(not_excluded(find_images(root), root, exclude))
    if literal:
        return read_literally(root, [i for i in images if i.suffix.lower() not in LATER_SUFFIXES])
    images = without_masks(images, root, classes)
    folders, doubts = ClassFolders(classes), list[CliptuneError]()
    try:
        folders.read(root, images)
    except UnclearClasses as doubt:  # A table may settle it.
        doubts.append(doubt)
        folders.found = {image: (None, Item(image)) for image in images}
    found = folders.found
    tables = [*_tables_in(folders.levels, images), root]
    doubts += _add_labels_of_tables(found, tables, reading)
    listed = [found[image] for image in images if image in found]
    if doubts and not any(item.labels for _, item in listed):
        raise doubts[0]
    if not doubts:
        warn_of_empty_classes(folders.classes)
    return listed


def _not_excluded(listed: list[Listed], root: Path, exclude: Sequence[str]) -> list[Listed]:
    kept = set(not_excluded((Path(str(item.picture)) for _, item in listed), root, exclude))
    return [entry for entry in listed if entry[1].picture in kept]


def _is_manifest(file: Path, literal: bool) -> bool:
    """Whether it says in so many words that it has paths and classes, and is no one's answers."""
    header = find_header(text := read_text(file), lambda one: names_path_and_class(one, best=2))
    header = header or (None if literal else find_header(text, is_of_timelapse))
    if header is None or not OUR_HEADINGS.isdisjoint(header.headings):
        return False
    return literal or not _is_submission(file)


def _is_submission(file: Path) -> bool:
    """A competition's example of an answer, whose labels are made up."""
    return "submi" in file.name.lower()


def _read_manifests(files: list[Path], reading: Reading) -> list[Listed]:
    if len(files) == 1:
        only = Manifest(files[0], reading, sheet=read_given_export(files[0])).listed()
        return only if reading.literal else _with_splits_of_folders(only, files[0].parent)
    by_split: dict[Split, Path] = {split_in(file.stem) or "train": file for file in files}
    if len(by_split) < len(files):
        raise CliptuneError(
            f"{files[0].parent} holds several lists of images: {some_of([f.name for f in files])}. "
            "Give one of them in place of the folder, or name them train, val and test."
        )
    listed: list[Listed] = []
    for split, file in by_split.items():
        try:
            table = Manifest(file, reading._replace(literal=False))
            listed += [(own or split, item) for own, item in table.listed()]
        except NoList as error:
            if split == "train":
                raise
            logger.warning("A table is not used. %s", error)
    return listed


def _top_folders(listed: list[Listed], root: Path) -> list[str]:
    pictures = (Path(str(item.picture)) for _, item in listed)
    return [one.relative_to(root).parts[0] if root in one.parents else ".." for one in pictures]


def _with_splits_of_folders(listed: list[Listed], root: Path) -> list[Listed]:
    """For a table with no column of splits, whose pictures all lie in train, val and test."""
    tops = _top_folders(listed, root)
    splits = {top: split_in(top) for top in set(tops)}
    are_splits = all(splits.values()) and len(set(map(stem_of, splits))) == 1
    if any(split for split, _ in listed) or not (are_splits and "train" in splits.values()):
        return listed
    return [(splits[top], item) for top, (_, item) in zip(tops, listed, strict=True)]


def _are_only_for_testing(listed: list[Listed], root: Path) -> bool:
    """Whether the training pictures have a folder, of which the tables say nothing."""
    has_training = any(split_in(sub.name) == "train" for sub in subfolders(root))
    return has_training and set(map(split_in, set(_top_folders(listed, root)))) <= {"val", "test"}


def _tables_in(levels: list[Path], images: list[Path]) -> list[Path]:
    """Those for training first. A file that is named like a picture describes that one alone."""
    aside = [sub for level in levels for sub in subfolders(level) if is_for_annotations(sub.name)]
    suffixes, stems = (
        (*CSV_SUFFIXES, *JSON_SUFFIXES, ".txt", ".xml"),
        {image.stem for image in images},
    )
    files = dict.fromkeys(file for folder in (*levels, *aside) for file in _files(folder, suffixes))
    tables = [file for file in files if file.stem not in stems and not _is_submission(file)]
    return sorted(tables, key=lambda file: split_in(file.stem) in ("val", "test"))


def _add_labels_of_tables(
    found: dict[Path, Listed], tables: list[Path], reading: Reading
) -> list[CliptuneError]:
    """Labels the pictures that lie in no class folder. Returns the reasons for not using a table.

    A table overrules the folders only where they cannot be the classes. A folder among the
    `tables` stands for the files that its pictures each have.
    """
    doubts: list[CliptuneError] = []
    in_folders = {path: item.labels for path, (_, item) in found.items() if item.labels}
    has_classes = len(set(in_folders.values())) > 1
    named = set(map(label_key, reading.classes))
    are_unwanted = bool(named) and named.isdisjoint(_labels(found.values()))
    needy = {split for path, (split, _) in found.items() if are_unwanted or path not in in_folders}
    read: dict[Manifest, dict[Path, Listed]] = {}
    for file in tables:
        is_general, split = False, None if file.is_dir() else split_in(file.parent.name)
        try:
            if (sheet := read_sidecars(file) if file.is_dir() else read_export(file)) is None:
                is_general = file.suffix.lower() in GENERAL_SUFFIXES
                if file.is_dir() or (is_general and has_classes and not needy):
                    continue
            table = Manifest(file, reading, split, sheet)
            if table.is_ours:
                raise NoList(f"{file} holds a classifier's answers. To learn from those, give it.")
            labelled = (entry for entry in table.listed() if entry[1].labels)
            read[table] = {Path(str(item.picture)): (own, item) for own, item in labelled}
        except (NoList, UnclearClasses) as error:
            if not is_general:
                logger.warning("A table is not used. %s", error)
            doubts += [error] * isinstance(error, UnclearClasses)
        except CliptuneError as error:
            if not is_general and (not has_classes or (split and split in needy)):
                raise
            logger.warning("A table is not used. %s", error)

    if read and (not has_classes or any(_cuts_across(t, read[t], in_folders) for t in read)):
        found |= {path: (found[path][0], Item(path)) for path in in_folders}
        in_folders = {}
    for table, listed in read.items():
        new = {path: listed[path] for path in listed if path in found and path not in in_folders}
        known = _labels(found.values())
        if not new or (known and known.isdisjoint(_labels(new.values()))):
            reason = "its labels are none of the classes" if new else "the folders give the classes"
            logger.warning("%s is not used: %s. To use it, give that file.", table.file, reason)
            continue
        by_name = split_in(table.file.stem) if len(read) > 1 else None
        for path, (split, item) in new.items():
            in_folder, earlier = found[path]
            if earlier.labels and earlier.labels != item.labels:
                raise CliptuneError(
                    f"{table.file} and another of several lists give {path} different classes. "
                    "Give one of them in place of the folder."
                )
            found[path] = split or in_folder or by_name, item
    return doubts


def _cuts_across(
    table: Manifest, listed: dict[Path, Listed], in_folders: dict[Path, tuple[str, ...]]
) -> bool:
    """Whether its column of classes has several for the pictures of one folder."""
    pairs = {(in_folders[path], listed[path][1].labels) for path in listed if path in in_folders}
    return table.names_its_classes and len(pairs) > len({folder for folder, _ in pairs})


def _labels(listed: Iterable[Listed]) -> set[str]:
    return set(map(label_key, {label for _, item in listed for label in item.labels}))


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [Path(e) for e in entries(folder) if e.name.lower().endswith(suffixes) and e.is_file()]
