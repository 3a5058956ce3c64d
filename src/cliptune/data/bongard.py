"""Bongard-HOI's tasks: six pictures that show a concept, six that do not, and one query of each."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from cliptune.errors import CliptuneError
from cliptune.files import read_text

from .base import Datum
from .images import UnreadableImage, read_image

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


@dataclass(frozen=True)
class BongardTask:
    """The support images of a task. Its queries are not here, so tuning cannot see them."""

    name: str
    positives: tuple[BongardImage, ...]
    negatives: tuple[BongardImage, ...]


@dataclass(frozen=True, kw_only=True)
class BongardQuery(Datum):
    """An image to classify, with label 0 if it shows the task's concept."""

    task: BongardTask
    image: BongardImage


def read_bongard_image(image: BongardImage) -> Image.Image:
    """The RGB picture, cut to its box. Some of the released files are truncated."""
    picture = read_image(image.path, as_displayed=False, truncated=True)
    if image.box is None:
        return picture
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
        places = (place for place in self._places if (place / relative.parts[0]).exists())
        place = next(places, self._places[0])
        other = OTHER_PIC_FOLDER.get(relative.parent.as_posix())
        if other and not (place / relative).exists() and (place / other / relative.name).exists():
            return place / other / relative.name
        return place / relative


def read_queries(
    file: Path, group: str, protocol: Protocol, finder: ImageFinder
) -> list[BongardQuery]:
    """The two queries of each task in a file: the positive one, then the negative one."""
    try:
        tasks = json.loads(read_text(file))
    except ValueError as error:
        raise CliptuneError(f"{file} is not JSON ({error}). Download it again.") from error
    queries = []
    for index, entry in enumerate(tasks if isinstance(tasks, list) else [tasks]):
        try:
            positives, negatives, *_, concept = entry
            sides = [_read_side(side, protocol, finder) for side in (positives, negatives)]
        except (LookupError, TypeError, ValueError) as error:
            raise CliptuneError(
                f"Task {index} of {file} is not [positives, negatives, concept] with "
                f"{RECORDS_A_SIDE} records of im_path and crop_bbox a side. Download it again."
            ) from error
        asked = [side.pop(at) for side, at in zip(sides, protocol.queries, strict=True)]
        task = BongardTask(f"{file.stem}[{index}] {concept}", tuple(sides[0]), tuple(sides[1]))
        queries += [
            BongardQuery(image.path, label, group=group, task=task, image=image)
            for label, image in enumerate(asked)
        ]
    return queries


def _read_side(records: list[Any], protocol: Protocol, finder: ImageFinder) -> list[BongardImage]:
    if len(records) != RECORDS_A_SIDE:
        raise ValueError(len(records))
    images = []
    for record in records:
        box = None
        if protocol.crops:
            left, top, right, bottom = map(int, record["crop_bbox"])
            box = (left, top, right, bottom)
        images.append(BongardImage(finder.find(record["im_path"]), box))
    return images
