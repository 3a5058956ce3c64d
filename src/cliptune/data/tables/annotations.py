"""What labelling tools export, as rows for the reader of tables.

A picture has the classes of its tags, boxes and regions. Each format is a line of a table below.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import yaml

from cliptune.data.folders.folder_names import PLAIN_SPLITS, split_in
from cliptune.data.folders.listing import is_named_as_image, walk
from cliptune.data.names import label_key
from cliptune.errors import CliptuneError
from cliptune.files import read_text

from .sheets import Sheet

ADVICE = "Export the labels as COCO's JSON, or as a CSV file of `path` and `class`."
UNMARKED = "<no mark>"  # What that means depends on the other pictures' marks.
UNREAD_BY_SUFFIX = {
    **dict.fromkeys((".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar", ".zip"), "an archive"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".record"), "a TFRecord file"),
    **dict.fromkeys((".h5", ".hdf5", ".npy", ".npz", ".mat", ".pkl"), "a file of arrays"),
}
# What follows a box's class: its corners, or those of a polygon.
YOLO_LINE = re.compile(r"(\d+)(?:\.0+)?(?:[ \t]+[-+.\de]+){4,}")
YOLO_NAMES = re.compile(r".*\.(ya?ml|names|labels)|classes\.txt", re.IGNORECASE)
# A picture and its own file of labels have the same path, but for such folders.
PARALLEL_FOLDER = re.compile(r"((jpe?g)?image|img|data|label|annotation|ann|xml|json)s?", re.I)


class Entry(NamedTuple):
    path: object
    classes: list[Any] | None  # None if it has not been looked at.
    split: str = ""


def read_export(file: Path) -> Sheet | None:
    """The labels of many pictures in one file; None if it is in none of these formats."""
    if (content := _parsed(file)) is None:
        return None
    for name, is_it, read in FORMATS:
        if is_it(content):
            if read is None:
                raise CliptuneError(f"{file} is {name}, which cannot be read. {ADVICE}")
            with _naming_faults(file, name):
                return _sheet(file, read(content))
    return None


def read_given_export(file: Path) -> Sheet | None:
    """Of a file that the user has named. None if it is left to the reader of tables."""
    if kind := UNREAD_BY_SUFFIX.get(file.suffix.lower()):
        raise CliptuneError(f"{file} is {kind}. Unpack its pictures into a folder, and give that.")
    if YOLO_NAMES.fullmatch(file.name):
        settings = _parsed(file)
        root = file.parent / str(settings.get("path") or "" if isinstance(settings, dict) else "")
        if sheet := read_sidecars(root if root.is_dir() else file.parent, file):
            return sheet
        raise CliptuneError(f"No picture below {file.parent} has YOLO's labels. Give their folder.")
    if sheet := read_export(file):
        return sheet
    if file.suffix.lower() == ".xml" or isinstance(_parsed(file), dict):
        raise CliptuneError(
            f"{file} is damaged, or in no format that lists many pictures' labels. If each picture "
            f"has such a file, as in VOC and LabelMe, give their folder. Or: {ADVICE}"
        )
    return None


def read_sidecars(root: Path, names_file: Path | None = None) -> Sheet | None:
    """The labels of pictures that each have a file of them; None if those below `root` do not."""
    files = [Path(file) for file in walk(root)]
    for name, suffix, is_it, read in SIDECARS:
        if not (own := {_place(f, root): f for f in files if f.suffix.lower() == suffix}):
            continue
        pictures = (file for file in files if is_named_as_image(file.name))
        found = {picture: own.get(_place(picture, root)) for picture in pictures}
        contents = (_parsed(file) for file in found.values() if file and file.stat().st_size)
        if not is_it(next((one for one in contents if one != []), None)):
            continue
        names = _yolo_names([names_file] if names_file else files) if read is _yolo else {}
        splits, entries = _listed_splits(files), []
        for picture, file in found.items():
            nearest = (names[f] for f in (*(file or picture).parents, *names) if f in names)
            with _naming_faults(file, name):
                classes = None if file is None else read(_parsed(file), next(nearest, None))
            folders = map(split_in, picture.relative_to(root).parts[:-1])
            split = next(filter(None, folders), splits.get(picture.stem, ""))
            entries.append(Entry(picture, classes, split))
        return _sheet(names_file or root / f"*{suffix}", entries)
    return None


def _sheet(file: Path, entries: Iterable[Entry]) -> Sheet:
    entries = list(entries)
    for path, names, _ in entries:
        if any(name in (None, "") for name in names or ()):
            raise CliptuneError(f"In {file}, a mark in {path} has no name. Name it or remove it.")
    has_splits = any(split_in(entry.split) for entry in entries)
    records = [
        {
            "path": str(path),
            "class": None if names is None else list(dict.fromkeys(map(str, names))) or UNMARKED,
            **({"split": split_in(split) or "train"} if has_splits else {}),
        }
        for path, names, split in entries
    ]
    classes = {str(name) for entry in entries for name in entry.classes or ()}
    return Sheet.of(file, records, "picture")._replace(classes=tuple(classes))


def _parsed(file: Path) -> Any:
    """By its extension; None if it is no such file. Plain text gives its lines."""
    with suppress(CliptuneError, OSError, ValueError, SyntaxError, RecursionError, yaml.YAMLError):
        match file.suffix.lower():
            case ".json":
                return json.loads(read_text(file))
            case ".xml":
                return ElementTree.parse(file).getroot()
            case ".yaml" | ".yml":  # All as text, or the class `no` would be False.
                return yaml.load(read_text(file), yaml.BaseLoader)
            case ".txt" | ".names" | ".labels":
                return list(filter(None, map(str.strip, read_text(file).splitlines())))
    return None


@contextmanager
def _naming_faults(file: Path | None, name: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        fault = f": it has no {str(error)[:80]}" if isinstance(error, KeyError) else ""
        raise CliptuneError(f"{file} is not complete as {name}{fault}. Export it again.") from error


def _has(*keys: str) -> Callable[[Any], bool]:
    return lambda content: isinstance(content, dict) and all(key in content for key in keys)


def _is_xml(tag: str, child: str = ".") -> Callable[[Any], bool]:
    return lambda root: getattr(root, "tag", "") == tag and root.find(child) is not None


def _starts_with(is_it: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def test(content: Any) -> bool:
        parts = content.values() if isinstance(content, dict) else content
        return isinstance(content, dict | list) and is_it(next(iter(parts), None))

    return test


def _coco(content: Any) -> Iterator[Entry]:
    names = {f"category {one['id']}": one["name"] for one in content["categories"]}
    marks = defaultdict(list)
    for annotation in content["annotations"]:
        for one in annotation.get("segments_info", [annotation]):
            marks[str(annotation["image_id"])].append(names[f"category {one['category_id']}"])
    return (Entry(one["file_name"], marks[str(one["id"])]) for one in content["images"])


def _cvat(root: Any) -> Iterator[Entry]:
    for image in root.findall("image"):
        classes = [mark.attrib["label"] for mark in image]
        yield Entry(image.attrib["name"], classes, image.get("subset", ""))


def _fiftyone(content: Any) -> Iterator[Entry]:
    classes = content["classes"]

    def name_of(mark: Any) -> Any:
        label = mark["label"] if isinstance(mark, dict) else mark
        is_index = classes and label not in classes and label_key(str(label)).isdecimal()
        return classes[int(float(label))] if is_index else label

    for picture, marks in content["labels"].items():
        own = marks if isinstance(marks, list) else [marks]
        yield Entry(picture, None if marks is None else list(map(name_of, own)))


def _is_fiftyones_dataset(content: Any) -> bool:
    return _has("samples")(content) and _starts_with(_has("filepath"))(content["samples"])


def _fiftyone_samples(content: Any) -> Iterator[Entry]:
    """A model's predictions are stored as labels are, in another field."""
    kinds = {"Classification", "Classifications", "Detections", "Polylines", "Keypoints"}
    fields = {
        field
        for sample in content["samples"]
        for field, value in sample.items()
        if isinstance(value, dict) and value.get("_cls") in kinds
    }
    field = fields.pop() if len(fields) == 1 else "ground_truth"
    if fields and field not in fields:
        raise CliptuneError(f"FiftyOne's labels could be any of {sorted(fields)}. Export just one.")
    for sample in content["samples"]:
        value = sample.get(field)
        marks = value and value.get(value["_cls"].lower(), [value])
        split = next(filter(split_in, sample.get("tags", ())), "")
        yield Entry(sample["filepath"], marks and [mark["label"] for mark in marks], split)


def _yolo(lines: list[str], names: Mapping[str, str] | None) -> list[str]:
    """With no file of names, the classes are their numbers."""
    numbers = [str(int(YOLO_LINE.fullmatch(line)[1])) for line in lines]  # type: ignore[index]
    return [names[f"name for class {number}"] if names else number for number in numbers]


def _yolo_names(files: Iterable[Path]) -> dict[Path, dict[str, str]]:
    """By the folder of each file that has any, topmost first."""
    found: dict[Path, dict[str, str]] = {}
    for file in sorted(files, key=lambda file: len(file.parts)):
        names = _parsed(file) if YOLO_NAMES.fullmatch(file.name) else None
        if file.suffix.lower() in (".yaml", ".yml"):
            names = _has("names")(names) and names["names"]  # type: ignore[index]
            if not names and re.search(r"^names\b", read_text(file), re.MULTILINE):
                raise CliptuneError(f"{file} is not YAML with the classes' `names`. Correct it.")
        if names and isinstance(names, dict | list):
            numbered = names.items() if isinstance(names, dict) else enumerate(names)
            found.setdefault(file.parent, {f"name for class {at}": name for at, name in numbered})
    return found


def _place(file: Path, root: Path) -> tuple[str, ...]:
    folders = file.parts[len(root.parts) : -1]
    return *(name for name in folders if not PARALLEL_FOLDER.fullmatch(name)), file.stem


def _listed_splits(files: Iterable[Path]) -> dict[str, str]:
    """By a picture's name, from lists such as test.txt."""
    lists = (file for file in files if file.suffix == ".txt" and file.stem in PLAIN_SPLITS)
    return {
        Path(line.replace("\\", "/")).stem if is_named_as_image(line) else line: file.stem
        for file in lists
        if file.parent.name not in ("Action", "Layout", "Segmentation")  # VOC's other contests.
        for line in _parsed(file) or ()
    }


# A format's name, how its content is known, and its reader if it has one.
FORMATS: list[tuple[str, Callable[[Any], bool], Callable[[Any], Iterable[Entry]] | None]] = [
    ("COCO's JSON", _has("images", "annotations", "categories"), _coco),
    ("CVAT's XML for a film", _is_xml("annotations", "track"), None),
    ("CVAT's XML", _is_xml("annotations", "image"), _cvat),
    ("FiftyOne's JSON", lambda c: _has("classes", "labels")(c) and _has()(c["labels"]), _fiftyone),
    ("FiftyOne's JSON", _is_fiftyones_dataset, _fiftyone_samples),
    ("Datumaro's JSON", _has("categories", "items"), None),
    ("VIA's JSON", _has("_via_img_metadata"), None),
    ("VIA's JSON", _starts_with(_has("filename", "regions")), None),
    ("Create ML's JSON", _starts_with(_has("image", "annotations")), None),
    ("Supervisely's JSON", _has("classes", "tags"), None),
]
# For a file a picture: the format's name, its extension, how it is known, and its classes.
SIDECARS: list[tuple[str, str, Callable[[Any], bool], Callable[[Any, Any], list[Any]]]] = [
    (
        "VOC's XML",
        ".xml",
        _is_xml("annotation"),
        lambda root, _: [name.text.strip() for name in root.findall("object/name")],
    ),
    ("YOLO's labels", ".txt", lambda lines: bool(lines and YOLO_LINE.fullmatch(lines[0])), _yolo),
    ("LabelMe's JSON", ".json", _has("shapes"), lambda c, _: [one["label"] for one in c["shapes"]]),
]
