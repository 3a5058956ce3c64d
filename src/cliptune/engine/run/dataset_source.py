"""Builds the dataset that a config names, ours or one from Dassl's registry."""

import random
from collections.abc import Sequence
from typing import Any

from PIL import Image
from yacs.config import CfgNode

from cliptune.data import DatasetBase, Datum, read_image
from cliptune.data.cue import add_cues
from cliptune.engine.config.registry import DATASET_REGISTRY
from cliptune.engine.config.settings import set_keys
from cliptune.errors import CliptuneError
from cliptune.files import data_root


def dataset_class(cfg: CfgNode) -> type:
    if not cfg.DATASET.NAME:
        raise CliptuneError(
            "No dataset was named. Give --dataset-config-file; `cliptune list` shows them."
        )
    return DATASET_REGISTRY.get(cfg.DATASET.NAME)


def build_dataset(cfg: CfgNode, training: bool) -> DatasetBase:
    kind = dataset_class(cfg)
    dataset = kind(cfg, training) if issubclass(kind, DatasetBase) else _DasslDataset(kind, cfg)
    if cfg.DATASET.get("CUE"):
        if cfg.TEST.SPLIT != "test":
            raise CliptuneError("DATASET.CUE is for the test split. Leave TEST.SPLIT out.")
        add_cues(dataset)
    return dataset


class _DasslDataset(DatasetBase):
    """Only some Dassl datasets draw shots or halve the classes, so ask for all and do both here."""

    def __init__(self, kind: type, cfg: CfgNode) -> None:
        whole = {
            "DATASET.NUM_SHOTS": -1,
            "DATASET.SUBSAMPLE_CLASSES": "all",
            "DATASET.ROOT": str(data_root(cfg.DATASET.ROOT)),
        }
        state = random.getstate()
        random.seed(cfg.SEED)  # They split with the global generator.
        try:
            self._source: Any = kind(set_keys(cfg.clone(), whole))
        finally:
            random.setstate(state)
        super().__init__(cfg, training=True)

    @property
    def name(self) -> str:
        return type(self._source).__name__

    def read_classnames(self) -> list[str]:
        names = self._source.lab2cname
        labels = range(self._source.num_classes)
        if nameless := [label for label in labels if not names.get(label)]:
            raise CliptuneError(
                f"{self.name} has no class name for the label {nameless[0]}, and CLIP needs "
                "names. Give each training Datum a classname."
            )
        return [names[label] for label in labels]

    def read_split(self, split: str) -> Sequence[Datum]:
        data = getattr(self._source, "train_x" if split == "train" else split) or []
        return [Datum(datum.impath, datum.label, datum.domain) for datum in data]

    def read(self, datum: Datum) -> Image.Image:
        return read_image(datum.impath, as_displayed=False)
