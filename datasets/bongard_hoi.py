"""Bongard-HOI (Jiang et al. 2022): few-shot reasoning about what people do with objects."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from cliptune.data.base import Datum, Split
from cliptune.data.benchmarks.benchmark import Benchmark
from cliptune.data.benchmarks.bongard import (
    PROTOCOLS,
    SIDES,
    BongardImage,
    BongardQuery,
    ImageFinder,
    read_bongard_image,
    read_queries,
)
from cliptune.data.benchmarks.sources import Download, Origin, Size
from cliptune.engine import DATASET_REGISTRY
from cliptune.errors import CliptuneError, some_of, unknown_name

GROUPS = [f"{obj}_obj_{act}_act" for act in ("seen", "unseen") for obj in ("seen", "unseen")]
ZENODO = "https://zenodo.org/records/7079175/files"
RELEASE = "bongard_hoi_release"
LARGEST_IMAGE_FOLDER = "hake_images_20190730"


@DATASET_REGISTRY.register()
class BongardHOI(Benchmark):
    """`test` and `val` hold a BongardQuery for each query: a task's positive, then its negative."""

    can_train = False
    reads_test_early = False  # A folder may hold only the validation tasks.
    places = ("bongard_hoi",)
    size = Size(classes=2, train=0, val=2 * 17_184, test=2 * 13_941)
    gigabytes = 50.6
    annotations = (
        Origin(f"{ZENODO}/bongard_hoi_annotations.tar", "md5:f74a0e25cacf315101e86e3af009c123"),
    )
    sources = (Origin(f"{ZENODO}/bongard_hoi_images.tar", "md5:84fd10f8201785b4b11f91d4a140ea62"),)

    def __init__(self, cfg: Any, training: bool | None = None) -> None:
        self.protocol: str = getattr(cfg.DATASET, "BONGARD_PROTOCOL", "official")
        if self.protocol not in PROTOCOLS:
            raise unknown_name("DATASET.BONGARD_PROTOCOL value", self.protocol, PROTOCOLS)
        super().__init__(cfg, training)
        if self.num_classes != self.size.classes:
            raise CliptuneError("BongardHOI has no base or new classes. Set SUBSAMPLE_CLASSES all.")

    @classmethod
    def locate(cls, root: Path) -> Path | None:
        folder = cls.top_folder(root)
        return folder if _task_files(folder, "test") or _task_files(folder, "val") else None

    @classmethod
    def missing(cls, root: Path) -> Iterator[Download]:
        folder = cls.top_folder(root)
        if cls.locate(root) is None:
            marker = f"bongard_hoi_test_{GROUPS[0]}.json"
            yield Download("BongardHOI's tasks", folder / RELEASE, cls.annotations, marker)
        if not Path(ImageFinder(folder).find(LARGEST_IMAGE_FOLDER)).is_dir():
            what, target = "BongardHOI's images", folder / "images"
            yield Download(what, target, cls.sources, LARGEST_IMAGE_FOLDER, optional=True)

    def read_classnames(self) -> list[str]:
        return list(SIDES)

    def read_split(self, split: Split) -> list[BongardQuery]:
        files = _task_files(self.folder, split)
        if not files:
            return []
        if absent := [group for group in GROUPS if group not in files]:
            self.note(f"BongardHOI lacks the {split} splits {some_of(absent)}.")
        finder = ImageFinder(self.folder)
        return [
            query
            for group, file in files.items()
            for query in read_queries(file, group, PROTOCOLS[self.protocol], finder)
        ]

    def read(self, datum: Datum) -> Image.Image:
        whole = BongardImage(datum.impath, None)
        return read_bongard_image(datum.image if isinstance(datum, BongardQuery) else whole)

    def inventory(self) -> list[Datum]:
        queries = [query for query in super().inventory() if isinstance(query, BongardQuery)]
        return [
            Datum(image.path, query.label)
            for query in queries
            for image in (query.image, *(query.task.positives, query.task.negatives)[query.label])
        ]

    def test_advice(self) -> str:
        return (
            f"{self.folder} holds no bongard_hoi_test_*.json. Put those files there, from "
            f"{self.annotations[0].url}, or evaluate with TEST.SPLIT val."
        )

    def training_advice(self) -> str:
        return "Each task brings its own support images; use --trainer BongardSVM."


def _task_files(folder: Path, split: Split) -> dict[str, Path]:
    return {
        group: file
        for group in GROUPS
        for place in (folder / RELEASE, folder)
        if (file := place / f"bongard_hoi_{split}_{group}.json").is_file()
    }
