"""Shuffled, augmented training batches.

Order and crops depend only on the seed and the epoch, so a resumed run, or one on more processes,
sees the very same batches.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from yacs.config import CfgNode

from cliptune.adaptation import crops
from cliptune.backbone import ImageModel
from cliptune.data import DatasetBase, Datum
from cliptune.engine.evaluation.scoring import read_batches
from cliptune.engine.run import ranks
from cliptune.engine.run.prefetch import prefetch
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError, unknown_name

TRANSFORMS = ("random_resized_crop", "random_flip", "center_crop", "normalize")


def check_transforms(cfg: CfgNode) -> None:
    for name in cfg.INPUT.TRANSFORMS:
        if name not in TRANSFORMS:
            raise unknown_name("INPUT.TRANSFORMS entry", str(name), TRANSFORMS)
    match cfg.INPUT.RRCROP_SCALE:
        case (int() | float() as low, int() | float() as high) if 0 < low <= high:
            return
    raise CliptuneError("INPUT.RRCROP_SCALE must be two shares of the area, such as (0.08, 1.0).")


def check_readable(setup: Setup) -> None:
    """Before the first epoch, since mending a bad file later would change what was trained on."""
    cfg, dataset = setup.cfg, setup.dataset
    if cfg.DATASET.SKIP_UNREADABLE:
        return
    items = [*dataset.train_x, *(dataset.val if cfg.TEST.FINAL_MODEL == "best_val" else ())]
    if not dataset.is_benchmark:  # Which of a folder's images are held out depends on them all.
        items += dataset.test
    for _ in read_batches(setup, ranks.shard(items), lambda _: None, 1):
        pass


def readable_items(setup: Setup, items: list[Datum]) -> list[Datum]:
    if not setup.cfg.DATASET.SKIP_UNREADABLE:
        return items
    kept = []
    for skipped, read in read_batches(setup, items, lambda _: None, 1):
        kept += [items[at] for at in read]
        for image in skipped:
            setup.dataset.note(f"Left out of training: {image.name}.")
    return kept


class TrainingBatches:
    def __init__(
        self, cfg: CfgNode, dataset: DatasetBase, items: Sequence[Datum], model: ImageModel
    ) -> None:
        self._cfg, self.dataset, self._model = cfg, dataset, model
        self.items = items
        self.epoch = 0
        # The last partial batch is dropped, unless it is the only one.
        self._size = min(cfg.DATALOADER.TRAIN_X.BATCH_SIZE, len(items))

    def __len__(self) -> int:
        return len(self.items) // self._size

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """This process's part of each batch: img [B, 3, H, W], label [B], and its `share` of it."""
        order = np.random.default_rng([self._cfg.SEED, self.epoch]).permutation(len(self.items))
        # With more processes than images, a spare one repeats an image at no weight.
        columns = ranks.shard(range(self._size))
        parts = order[: len(self) * self._size].reshape(len(self), -1)[:, list(columns or [0])]
        loaded = prefetch(
            self._pixels, parts.ravel().tolist(), self._cfg.DATALOADER.NUM_WORKERS, self._size
        )
        for part in parts:
            labels = [self.items[index].label for index in part]
            yield {
                "img": self._model.normalize(torch.stack([next(loaded) for _ in part])),
                "label": torch.tensor(labels, device=self._model.device),
                "share": len(columns) / self._size,
            }

    def _pixels(self, index: int) -> Tensor:
        settings, preprocess = self._cfg.INPUT, self._model.preprocess
        rng = np.random.default_rng([self._cfg.SEED, self.epoch, index + 1])
        image: Image.Image = self.dataset.read(self.items[index])
        if "random_resized_crop" in settings.TRANSFORMS:
            box = crops.random_box(rng, image.height, image.width, settings.RRCROP_SCALE)
            pixels = crops.as_pixels(
                crops.resized_crop(image, box, preprocess.size, preprocess.interpolation)
            )
        else:
            pixels = crops.centre_pixels(image, preprocess)
        flip = "random_flip" in settings.TRANSFORMS and rng.random() < 0.5
        return pixels.flip(-1) if flip else pixels
