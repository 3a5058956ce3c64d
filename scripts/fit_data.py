"""The datasets that `fit` is measured on, and the seeded draws from them.

Beside the benchmarks, $DATA holds TrashNet's class folders in `trashnet`, and in `coffee` the
coffee leaves' `symptom`, `leaf` and `dataset.csv`. `grocery` is Grocery Store's `dataset`.
"""

import csv
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from PIL import ImageOps

from cliptune.data import find_images, read_image
from cliptune.data.classes import Classes
from cliptune.data.collection import Collection, Item
from cliptune.engine.run.dataset_source import build_dataset
from cliptune.engine.run.job import Job, build_config
from cliptune.files import data_root

SEEDS = (1, 2, 3)
MAX_POOL, LONGEST_TAIL = 1000, 40
# The seeds draw from one part of the training split, so that fewer pictures are encoded.
PART, MIN_PART_OF_A_CLASS = 1200, 20
GROCERIES = 1300  # Of Grocery Store's training pictures, in its 81 fine classes.
DISEASES = {"miner": "leaf miner", "rust": "rust", "phoma": "phoma", "cercospora": "cercospora"}
DISEASED = [f"coffee leaf with {name}" for name in DISEASES.values()]


@dataclass(frozen=True)
class Data:
    classes: Classes
    train: Collection  # In a random order.
    test: Collection

    @property
    def part(self) -> list[Item[int]]:
        if MIN_PART_OF_A_CLASS * len(self.classes.labels) < PART:
            return list(self.train[:PART])
        return [item for own in self.by_class(self.train) for item in own[:MIN_PART_OF_A_CLASS]]

    def by_class(self, items: Collection) -> list[list[Item[int]]]:
        labels = range(len(self.classes.labels))
        return [[item for item in items if item.labels == (label,)] for label in labels]


def read_data(name: str) -> Data:
    root = data_root()
    if name == "trashnet":
        labels, items = _class_folders(root / name)
        return _halves(Classes.named(labels), items)
    if name == "grocery":
        labels, items = _class_folders(root / name / "train")
        items = Random(0).sample(items, GROCERIES)
        return Data(Classes.named(labels), items[:MAX_POOL], items[MAX_POOL:])
    if name == "leaves":
        with (root / "coffee/dataset.csv").open() as file:
            return _halves(Classes.named(DISEASED), [*map(_leaf, csv.DictReader(file))])
    if name == "coffee":
        classes = Classes.named(["healthy coffee leaf", *DISEASED])
        train, test = (
            _class_folders(root / "coffee/symptom" / one)[1] for one in ("train", "test")
        )
    else:
        dataset = build_dataset(build_config(Job("ZeroshotCLIP", name)), training=True)
        classes = replace(Classes.named(dataset.classnames), template=dataset.template)
        train, test = (
            [Item(Path(datum.impath), (datum.label,)) for datum in split]
            for split in (dataset.train_x, dataset.test)
        )
    shuffled = (Random(0).sample(items, len(items)) for items in (train, test))
    # A copy of a dataset may lack a few files.
    return Data(
        classes, *([one for one in own if Path(str(one.picture)).exists()] for own in shuffled)
    )


def _class_folders(root: Path) -> tuple[list[str], list[Item[int]]]:
    files = find_images(root)
    labels = sorted({file.parent.name for file in files})
    return labels, [Item(file, (labels.index(file.parent.name),)) for file in files]


def _leaf(row: dict[str, str]) -> Item[int]:
    labels = tuple(label for label, column in enumerate(DISEASES) if row[column] == "1")
    return Item(data_root() / "coffee/leaf" / f"{row['id']}.jpg", labels)


def _halves(classes: Classes, items: list[Item[int]]) -> Data:
    Random(0).shuffle(items)
    return Data(classes, items[: len(items) // 2], items[len(items) // 2 :])


def labelled_draws(data: Data, seed: int) -> dict[str, Collection]:
    classes, rng = len(data.classes.labels), Random(seed)
    orders = [
        rng.sample(part, len(part)) + own[len(part) :]
        for part, own in zip(data.by_class(data.part), data.by_class(data.train), strict=True)
    ]
    ranks = rng.sample(range(classes), classes)
    even = (1, 2, 4, 8, 16, LONGEST_TAIL) if classes * LONGEST_TAIL < PART else (1, 4, 16)
    counts = {f"{shots} a class": [shots] * classes for shots in even}
    counts["long tail"] = [round(LONGEST_TAIL ** (1 - rank / (classes - 1))) for rank in ranks]
    for shots in (4, 16):
        counts[f"{shots} for half"] = [shots * (rank < classes / 2) for rank in ranks]
    return {
        name: [item for order, count in zip(orders, own, strict=True) for item in order[:count]]
        for name, own in counts.items()
    }


def lopsided_draws(data: Data, items: Collection, seed: int) -> dict[str, Collection]:
    classes, rng = len(data.classes.labels), Random(seed)
    items, ranked = rng.sample(items, len(items)), rng.sample(range(classes), classes)
    present = ranked[: max(2, classes // 5)]
    common = data.by_class(items)[ranked[0]][: MAX_POOL * 3 // 5]
    others = [item for item in items if item.labels != (ranked[0],)][: 2 * len(common) // 3]
    return {
        "as it is": items[:MAX_POOL],
        "a fifth": [item for item in items if item.labels[0] in present][:MAX_POOL],
        "one 60%": common + others,
    }


def five_times(items: Collection, folder: Path) -> Collection:
    """Each picture twice as it is, saved again, mirrored and cropped."""
    copies = []
    for number, item in enumerate(items):
        image = read_image(str(item.picture))
        cropped = ImageOps.crop(image, min(image.size) // 20)
        for kind, copy in enumerate((image, ImageOps.mirror(image), cropped)):
            copy.save(path := folder / f"{number}-{kind}.jpg", quality=85)
            copies.append(item._replace(picture=path))
    return [*items, *items, *copies]
