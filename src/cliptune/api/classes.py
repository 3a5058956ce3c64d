"""What a trainer needs to know of its classes, where there is no dataset on disk."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from PIL import Image
from yacs.config import CfgNode

from cliptune.data import DatasetBase, Datum
from cliptune.data.class_names import warn_of_doubtful_names
from cliptune.data.names import Names, name_table, names_for
from cliptune.data.names_file import read_names
from cliptune.prompts import Checkpoint

from .names import plain_text
from .pictures import Picture, PictureDatum, open_picture

GivenNames = Mapping[Any, str | Sequence[str]] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Classes:
    labels: list[str]
    names: list[Names]
    # The rest is that of the dataset that a run was on.
    template: str = DatasetBase.template
    family: str = DatasetBase.family
    imagenet_indices: list[int] | None = None
    source: DatasetBase | None = None  # For a method that reads its shots when it predicts.

    @classmethod
    def named(cls, labels: Sequence[str], given: GivenNames = None) -> Self:
        """`given` is a dict from labels to names, or a file of them."""
        if given is None or isinstance(given, Mapping):
            found = names_for(labels, name_table(given or {}))
        else:
            found = names_for(labels, read_names(given, labels), given)
        warn_of_doubtful_names([first for first, *_ in found])
        return cls(list(labels), [tuple(map(plain_text, names)) for names in found])

    @classmethod
    def for_prompt(
        cls, labels: Sequence[str], given: GivenNames, prompt: Checkpoint | None
    ) -> Self:
        """Labels that a prompt was trained on keep the words that it read for them."""
        trained = cls.recorded(prompt.about) if prompt and prompt.labels else cls([], [])
        recorded = dict(zip(trained.labels, trained.names, strict=True))
        if given is not None:
            return cls.named(labels, given)
        own = cls.named([label for label in labels if label not in recorded])
        names = recorded | dict(zip(own.labels, own.names, strict=True))
        return cls(list(labels), [names[label] for label in labels])

    @classmethod
    def recorded(cls, record: Mapping[str, Any], **others: Any) -> Self:
        """From a checkpoint's `about`, or a run's results. The first release had no names apart."""
        labels = record.get("labels") or record["classnames"]
        names = record.get("names") or [(label,) for label in labels]
        indices = record.get("imagenet_indices")
        return cls(list(labels), list(map(tuple, names)), imagenet_indices=indices, **others)

    @property
    def first_names(self) -> list[str]:
        return [first for first, *_ in self.names]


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
