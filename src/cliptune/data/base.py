"""What every dataset is: class names, and lists of labelled images."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NoReturn

from PIL import Image

from cliptune.errors import CliptuneError, some_of, unknown_name
from cliptune.files import data_root

from .decoding.images import read_image
from .decoding.scale import EACH_ALONE
from .names import Names, names_for
from .tables.names_file import read_names

logger = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MAX_VALIDATION_SHOTS = 4
LABELS_AS_NAMES = "labels"


@dataclass(frozen=True, slots=True)
class Datum:
    """One labelled image. The first four fields are Dassl's, in Dassl's order."""

    impath: str
    label: int
    domain: int = 0
    classname: str = ""
    group: str = ""


class DatasetBase:
    """A dataset. A subclass supplies the class names and the images, and nothing else:

        @DATASET_REGISTRY.register()
        class Fruit(DatasetBase):
            def read_classnames(self):
                return ["apple", "pear"]

            def read_split(self, split):  # "train", "val" or "test"; [] where there is none
                return [Datum(str(self.root / "fruit" / split / "apple.jpg"), label=0)]

    The training and validation splits are read when first needed. Shots and base or new classes are
    chosen here. Override `find_root` if the images do not lie under the data root, and call `note`
    for each way in which the data falls short of the benchmark that it is named after.

    Results show what `read_classnames` gives, as `shown_labels`. The model reads `wordings`, one or
    more names a class, or `classnames`, the first of each. They differ with DATASET.NAMES.

    `training` says whether the method will train. Dassl's DataManager does not say.
    """

    template = "a photo of a {}."
    family = "other"  # or "imagenet", or "imagenet_shift"
    can_train = True
    is_benchmark = False
    reads_test_early = True
    scale = EACH_ALONE  # of pictures that have more than 8 bits
    folder: Path | None = None  # where `cliptune data check` looks for unlisted images
    domains: Sequence[str] = ()  # See `DomainDataset`, which chooses among them:
    source_domains: Sequence[str] = ()
    target_domains: Sequence[str] = ()
    train_u = None  # Dassl's unlabelled images

    def __init__(self, cfg: Any, training: bool | None = None) -> None:
        self.seed: int = cfg.SEED if cfg.SEED >= 0 else 1
        self.training = training
        self.notes: list[str] = []
        self._shots: int = cfg.DATASET.NUM_SHOTS
        self._random = random.Random(self.seed)
        self.root = self.find_root(cfg.DATASET.ROOT)
        self._all_classnames = self.read_classnames()
        # CoOp adds this key to Dassl's config, so a plain Dassl config lacks it.
        part = getattr(cfg.DATASET, "SUBSAMPLE_CLASSES", "all")
        self._kept_labels = _choose_labels(len(self._all_classnames), part)
        self.shown_labels = [self._all_classnames[label] for label in self._kept_labels]
        self.wordings = self.read_wordings(getattr(cfg.DATASET, "NAMES", ""))
        self.classnames = [names[0] for names in self.wordings]
        if len(self.classnames) == 1:
            chosen = "" if part == "all" else f" with DATASET.SUBSAMPLE_CLASSES {part}"
            self.note(f"{self.name} has only one class{chosen}, so every method scores 100%.")
        if self.reads_test_early:  # A fault in it should not wait until training is over.
            _ = self.test

    def __repr__(self) -> str:
        return f"{self.name}({len(getattr(self, 'classnames', ())):,} classes)"

    def read_classnames(self) -> list[str]:
        """Every class name, in label order."""
        raise NotImplementedError

    def read_wordings(self, file: str) -> list[Names]:
        """The words for each of `self.shown_labels`. `file` is DATASET.NAMES."""
        if file == LABELS_AS_NAMES:
            return [(label,) for label in self.shown_labels]
        return names_for(self.shown_labels, read_names(file or None, self._all_classnames), file)

    def read_split(self, split: Split) -> Sequence[Datum]:
        """Every image of a split, in a fixed order."""
        raise NotImplementedError

    def find_root(self, given: str) -> Path:
        """The folder that reported paths are relative to. `given` is --root, or empty."""
        return data_root(given).absolute()

    def read(self, datum: Datum) -> Image.Image:
        """The RGB picture. Benchmarks keep the conversion behind their published figures."""
        return read_image(datum.impath, not self.is_benchmark, scale=self.scale)

    def scene_of(self, datum: Datum) -> str:
        """The same for pictures that would give each other away, as the frames of a film do."""
        return datum.impath

    def note(self, sentence: str) -> None:
        """Record, and warn of, one way in which this is not the official benchmark."""
        if sentence not in self.notes:
            self.notes.append(sentence)
            logger.warning("%s", sentence)

    def inventory(self) -> list[Datum]:
        """Every image that the dataset uses, of all splits and classes."""
        return [datum for split in SPLITS for datum in self._read(split)]

    def test_advice(self) -> str:
        """What to do about a missing test split."""
        return f"Check the data in {self.folder or self.root} and DATASET.SUBSAMPLE_CLASSES."

    def training_advice(self) -> str:
        """What to do about a missing training split."""
        return "Train on another dataset, then evaluate here with --eval-only --model-dir RUN."

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def official(self) -> bool:
        """Whether every split that was read so far is the published benchmark's."""
        return self.is_benchmark and not self.notes

    @property
    def num_classes(self) -> int:
        return len(self.classnames)

    @property
    def lab2cname(self) -> dict[int, str]:
        return dict(enumerate(self.classnames))

    @property
    def imagenet_indices(self) -> list[int] | None:
        """Each label's index among ImageNet's 1,000 classes, for the sets that use them."""
        return None

    @cached_property
    def train_x(self) -> list[Datum]:
        if self._shots == 0:
            raise CliptuneError("DATASET.NUM_SHOTS is 0. Training needs 1 or more, or -1 for all.")
        if train := self._keep_classes(self._training_shots):
            self._warn_of_few_shots(train)
            return train
        error = CliptuneError(f"{self.name} has no training images. {self.training_advice()}")
        if self.training is None:
            return _Untrainable(self.test, error)
        raise error

    @cached_property
    def val(self) -> list[Datum]:
        val = self._read("val")
        if val and self.can_train and self._shots > 0:
            # As in CoOp, one random stream draws the training shots first, then these.
            _ = self._training_shots
            val = self._draw(val, min(self._shots, MAX_VALIDATION_SHOTS))
        return self._keep_classes(val)

    @cached_property
    def whole_val(self) -> list[Datum]:
        """The validation split, whatever the number of shots."""
        return self._keep_classes(self._read("val"))

    @cached_property
    def test(self) -> list[Datum]:
        if test := self._keep_classes(self._read("test")):
            return test
        raise CliptuneError(f"{self.name} has no test images. {self.test_advice()}")

    def _read(self, split: Split) -> Sequence[Datum]:
        return self.read_split(split)

    @cached_property
    def _training_shots(self) -> Sequence[Datum]:
        """Drawn from all classes, so that the base classes get the same images as in CoOp."""
        train = self._read("train") if self.can_train else []
        return self._draw(train, self._shots) if self._shots > 0 else train

    def _draw(self, data: Iterable[Datum], shots: int) -> list[Datum]:
        drawn = []
        for images in by_label(data).values():
            drawn += self._random.sample(images, shots) if len(images) >= shots else images
        return drawn

    def _keep_classes(self, data: Iterable[Datum]) -> list[Datum]:
        kept = []
        for datum in data:
            if not 0 <= datum.label < len(self._all_classnames):
                raise CliptuneError(
                    f"{self.name} gives {datum.impath} the label {datum.label}, but its labels run "
                    f"from 0 to {len(self._all_classnames) - 1}."
                )
            if datum.label in self._kept_labels:
                label = datum.label - self._kept_labels.start
                if (label, self.classnames[label]) != (datum.label, datum.classname):
                    datum = replace(datum, label=label, classname=self.classnames[label])
                kept.append(datum)
        return kept

    def _warn_of_few_shots(self, train: list[Datum]) -> None:
        images, wanted = by_label(train), max(self._shots, 1)
        short = [
            f"{name} ({len(images[label])})"
            for label, name in enumerate(self.shown_labels)
            if len(images[label]) < wanted
        ]
        if short:
            logger.warning(
                "These classes have fewer than %d training images, and give all they have: %s.",
                wanted,
                some_of(short),
            )


def by_label(data: Iterable[Datum]) -> defaultdict[int, list[Datum]]:
    """The images of each class, the classes in order of first appearance."""
    classes = defaultdict(list)
    for datum in data:
        classes[datum.label].append(datum)
    return classes


def _choose_labels(count: int, part: str) -> range:
    half = math.ceil(count / 2)
    parts = {"all": range(count), "base": range(half), "new": range(half, count)}
    if part not in parts:
        raise unknown_name("DATASET.SUBSAMPLE_CLASSES value", part, parts)
    return parts[part]


class _Untrainable(list[Datum]):
    """Has a length, but refuses to give an image.

    Dassl's DataManager insists on a training loader that is not empty, even to evaluate. CoOp gives
    it the test images, and so will train on them if asked.
    """

    def __init__(self, test: list[Datum], error: CliptuneError) -> None:
        super().__init__(test)
        self._error = error

    def __getitem__(self, index: Any) -> NoReturn:
        raise self._error

    def __iter__(self) -> NoReturn:
        raise self._error
