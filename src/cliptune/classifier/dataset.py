import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from PIL import Image
from yacs.config import CfgNode

from cliptune.data import DatasetBase, Datum
from cliptune.data.classes import Classes
from cliptune.data.names import Names
from cliptune.data.pictures import Picture, open_picture


@dataclass(frozen=True, kw_only=True)
class PictureDatum(Datum):
    picture: Picture

    @classmethod
    def of(cls, picture: Picture, label: int = 0) -> "PictureDatum":
        name = str(picture) if isinstance(picture, str | os.PathLike) else "a picture in memory"
        return cls(name or ".", label, picture=picture)


class PictureDataset(DatasetBase):
    """Classes, and labelled examples if there are any."""

    reads_test_early = False

    def __init__(
        self, cfg: CfgNode, classes: Classes, examples: Iterable[tuple[Picture, int]] = ()
    ) -> None:
        self._classes, self.template, self.family = classes, classes.template, classes.family
        self._examples = [PictureDatum.of(picture, label) for picture, label in examples]
        super().__init__(cfg, training=True)
        if classes.source and not self._examples:
            vars(self).update(train_x=classes.source.train_x, val=classes.source.val)

    def read_classnames(self) -> list[str]:
        return self._classes.labels

    def read_wordings(self, file: str) -> list[Names]:
        return super().read_wordings(file) if file else self._classes.names

    def read_split(self, split: str) -> Sequence[Datum]:
        return self._examples if split == "train" else []

    def read(self, datum: Datum) -> Image.Image:
        if isinstance(datum, PictureDatum):
            return open_picture(datum.picture)
        return cast(DatasetBase, self._classes.source).read(datum)

    @property
    def imagenet_indices(self) -> list[int] | None:
        return self._classes.imagenet_indices
