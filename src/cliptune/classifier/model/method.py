"""Builds any registered trainer around a list of class names, and runs it on pictures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from PIL import Image
from yacs.config import CfgNode

from cliptune.data import DatasetBase, Datum, UnreadableImage
from cliptune.data.classes import Classes
from cliptune.data.collection import Collection
from cliptune.data.names import Names
from cliptune.data.pictures import Picture, name_of
from cliptune.data.viewing import Viewed
from cliptune.engine import TRAINER_REGISTRY, Skipped, Trainer
from cliptune.engine.config.options import section_name
from cliptune.engine.config.settings import Settings, resolve_config
from cliptune.engine.run.backbones import BackboneLoader, own_clip
from cliptune.engine.run.job import Job, build_config
from cliptune.errors import CliptuneError
from cliptune.features.encoders import Source
from cliptune.heads.head import checked
from cliptune.prompts.checkpoints import Checkpoint

from .base import Scores


@dataclass(frozen=True, kw_only=True)
class PictureDatum(Datum):
    picture: Picture | Viewed

    @classmethod
    def of(cls, picture: Picture | Viewed, label: int = 0) -> "PictureDatum":
        name = name_of(picture.picture if isinstance(picture, Viewed) else picture)
        return cls(name or ".", label, picture=picture)


class PictureDataset(DatasetBase):
    """Classes, and labelled examples if there are any."""

    reads_test_early = False

    def __init__(self, cfg: CfgNode, classes: Classes, examples: Collection = ()) -> None:
        self._classes, self.template, self.family = classes, classes.template, classes.family
        self._examples = [PictureDatum.of(item.picture, *item.labels) for item in examples]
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
            return Source.of(datum.picture).image
        return cast(DatasetBase, self._classes.source).read(datum)

    @property
    def imagenet_indices(self) -> list[int] | None:
        return self._classes.imagenet_indices


def trainer_class(method: str) -> Any:
    trainer = TRAINER_REGISTRY.get(method)
    if not issubclass(trainer, Trainer) or trainer.solves_tasks:
        raise CliptuneError(
            f"{method} does not classify single pictures. Run it with `cliptune train`; for a "
            "Bongard task in Python there is `cliptune.solve_bongard`."
        )
    return trainer


def method_config(method: str, options: Mapping[str, Any], settings: Settings) -> CfgNode:
    """`options` are the trainer's own, such as N_VIEWS, or whole config keys, such as OPTIM.LR."""
    section = f"TRAINER.{section_name(TRAINER_REGISTRY.get(method))}"
    settings = {
        "DATASET.NUM_SHOTS": -1,
        "DATASET.SKIP_UNREADABLE": True,
        "CACHE.ENABLED": False,
        **settings,
        **{key if "." in key else f"{section}.{key}": value for key, value in options.items()},
    }
    return build_config(Job(method, overrides=[part for item in settings.items() for part in item]))


def check_options(method: str, options: Mapping[str, Any]) -> None:
    resolve_config(method_config(method, options, {}), trainer_class(method), dataset_is_ours=True)


def build_method(
    method: str,
    classes: Classes | Sequence[str],
    options: Mapping[str, Any],
    settings: Settings,
    load_backbone: BackboneLoader = own_clip,
    examples: Collection = (),
    prompt: Checkpoint | None = None,
) -> Any:
    kind = trainer_class(method)
    cfg = method_config(
        method, {**(kind.options_of(prompt) if prompt else {}), **options}, settings
    )
    classes = classes if isinstance(classes, Classes) else Classes.named(classes)
    trainer = kind(cfg, PictureDataset(cfg, classes, examples), load_backbone)
    trainer.load_model(prompt.path if prompt else "")
    return trainer


def classify(
    trainer: Trainer, pictures: Sequence[Picture | Viewed]
) -> Iterator[Scores | UnreadableImage]:
    """A batch at a time, in order."""
    items = [PictureDatum.of(picture) for picture in pictures]
    for batch in trainer.score(items):
        if isinstance(batch, Skipped):
            yield UnreadableImage(batch.reason)
            continue
        logits = checked(batch.logits, [items[at].impath for at in batch.positions])
        used = trainer.approximation and trainer.approximation.take_views_used(len(logits))
        yield Scores(batch.positions, logits, batch.features, used or ())
