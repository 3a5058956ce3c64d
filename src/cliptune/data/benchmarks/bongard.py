"""Bongard tasks, whose supports show a concept or do not, and Bongard-HOI's files of them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from cliptune.data.base import Datum
from cliptune.data.decoding.images import (
    MAX_PIXELS,
    UnreadableImage,
    naming_failures,
    read_image,
    turn_upright,
)
from cliptune.errors import CliptuneError
from cliptune.list_files import read_json

if TYPE_CHECKING:  # It imports torch, which listing pictures must not wait for.
    from cliptune.data.viewing import Viewed

SIDES = ("positive", "negative")
# The boxes were drawn on copies of OpenImages' pictures that are smaller than the released ones.
OPENIMAGES_SCALE = 1.6
RECORDS_A_SIDE = 7
OTHER_PIC_FOLDER = {"pic/image/train": "pic/image/val", "pic/image/val": "pic/image/train"}


class Protocol(NamedTuple):
    """Whether images are cropped, and which record of the positives and the negatives is asked."""

    crops: bool
    queries: tuple[int, int]


PROTOCOLS = {
    "official": Protocol(crops=True, queries=(6, 6)),
    "tpt": Protocol(crops=False, queries=(3, 6)),
}


@dataclass(frozen=True)
class BongardImage:
    """A file, and the part of it to look at as annotated: (x1, y1, x2, y2), or None for all."""

    path: str
    box: tuple[int, int, int, int] | None
    # Outside Bongard-HOI: the picture as its dataset shows it, or a function that reads it.
    picture: "Viewed | Callable[[], Image.Image] | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class BongardTask:
    """The support images of a task. Its queries are not here, so tuning cannot see them."""

    name: str
    positives: tuple[BongardImage, ...]
    negatives: tuple[BongardImage, ...]

    def ask(self, image: BongardImage, label: int, group: str = "") -> "BongardQuery":
        return BongardQuery(image.path, label, group=group, task=self, image=image)


@dataclass(frozen=True, kw_only=True)
class BongardQuery(Datum):
    """An image to classify, with label 0 if it shows the task's concept."""

    task: BongardTask
    image: BongardImage


def read_bongard_image(image: BongardImage) -> Image.Image:
    """The RGB picture, cut to its box. Some of the released files are truncated."""
    from cliptune.data.pictures import open_picture

    if callable(image.picture):
        return image.picture()
    if image.picture:
        return open_picture(image.picture.picture, image.picture.viewing.scale)
    picture = read_image(image.path, as_displayed=False, truncated=True)
    if image.box is None:
        return picture
    # The benchmark's loader, which crops, follows the EXIF rotation. TPT's does neither.
    with naming_failures(image.path):
        turn_upright(picture, picture.getexif())
    scale = OPENIMAGES_SCALE if Path(image.path).parent.match("openimages/images") else 1
    left, top, right, bottom = (
        min(max(int(edge * scale), 0), limit)
        for edge, limit in zip(image.box, picture.size * 2, strict=True)
    )
    if left >= right or top >= bottom:
        raise UnreadableImage(
            f"The box {image.box} holds nothing of {image.path}, which is {picture.width} by "
            f"{picture.height}. Use the released image, not a resized copy."
        )
    return picture.crop((left, top, right, bottom))


class ImageFinder:
    """Turns a record's `im_path` into a path. The archive has been unpacked in several ways."""

    def __init__(self, folder: Path) -> None:
        self._places = (folder, folder / "images", folder / "hake" / "images")
        self._found: dict[str, str] = {}

    def find(self, im_path: str) -> str:
        if im_path not in self._found:
            self._found[im_path] = str(self._search(Path(im_path)))
        return self._found[im_path]

    def _search(self, relative: Path) -> Path:
        """With os.path, as Path's own test fails on a name that is too long."""
        places = (place for place in self._places if os.path.lexists(place / relative.parts[0]))
        place = next(places, self._places[0])
        if other := OTHER_PIC_FOLDER.get(relative.parent.as_posix()):
            either = (place / relative, place / other / relative.name)
            return next(filter(os.path.exists, either), either[0])
        return place / relative


def read_queries(
    file: Path, group: str, protocol: Protocol, finder: ImageFinder
) -> list[BongardQuery]:
    """The two queries of each task in a file: the positive one, then the negative one."""
    tasks = read_json(file, "Download it again.")
    if not tasks or not isinstance(tasks, list):
        raise CliptuneError(f"{file} is not a list of tasks. Download it again.")
    queries = []
    for index, entry in enumerate(tasks):
        try:
            sides, concept = _read_task(entry, protocol, finder)
        except ValueError as error:
            raise CliptuneError(f"Task {index} of {file} {error}. Download it again.") from error
        asked = [side.pop(at) for side, at in zip(sides, protocol.queries, strict=True)]
        task = BongardTask(f"{file.stem}[{index}] {concept}", tuple(sides[0]), tuple(sides[1]))
        queries += [task.ask(image, label, group) for label, image in enumerate(asked)]
    return queries


def _read_task(
    entry: object, protocol: Protocol, finder: ImageFinder
) -> tuple[list[list[BongardImage]], str]:
    match entry:
        # Some copies have a number before the concept. Lists there would be another task's.
        case [list(positives), list(negatives), *between, str(concept)] if len(positives) == len(
            negatives
        ) == RECORDS_A_SIDE and not any(isinstance(value, list) for value in between):
            sides = (positives, negatives)
            return [[_read_record(r, protocol, finder) for r in side] for side in sides], concept
    raise ValueError(f"is not [positives, negatives, concept] with {RECORDS_A_SIDE} records a side")


def _read_record(record: Any, protocol: Protocol, finder: ImageFinder) -> BongardImage:
    path = record.get("im_path") if isinstance(record, dict) else None
    if not isinstance(path, str) or not Path(path).name:
        raise ValueError("has a record whose im_path is not a file's path")
    if not protocol.crops:
        return BongardImage(finder.find(path), None)
    match record.get("crop_bbox"):
        case [left, top, right, bottom] as box if all(map(_is_coordinate, box)):
            return BongardImage(finder.find(path), (int(left), int(top), int(right), int(bottom)))
    raise ValueError(f"has a crop_bbox for {path} that is not four numbers of pixels")


def _is_coordinate(value: Any) -> bool:
    value = int(value) if isinstance(value, str) and value.isdecimal() else value
    return type(value) in (int, float) and abs(value) < MAX_PIXELS
