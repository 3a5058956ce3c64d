"""Shuffled, augmented training batches.

Order and crops depend only on the seed and the epoch, so a resumed run, or one on more processes,
sees the very same batches.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from yacs.config import CfgNode

from cliptune import ranks
from cliptune.adaptation.views import random_box, resized_crop
from cliptune.backbone import ImageModel
from cliptune.backbone.preprocessing import as_pixels, centre_pixels
from cliptune.data import DatasetBase, Datum
from cliptune.engine.evaluation.scoring import read_batches
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError, unknown_name
from cliptune.features.loop import prefetch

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


def make_batch(
    model: ImageModel, items: Sequence[Datum], indices: Sequence[int], pixels: list[Tensor]
) -> dict[str, Any]:
    """With Dassl's keys."""
    chosen = [items[index] for index in indices]
    return {
        "img": model.normalize(torch.stack(pixels)),
        "label": torch.tensor([datum.label for datum in chosen], device=model.device),
        "domain": torch.tensor([datum.domain for datum in chosen], device=model.device),
        "index": torch.tensor(indices),
        "impath": [datum.impath for datum in chosen],
    }


class TrainingBatches:
    """An epoch is one pass over the items, less a last partial batch."""

    def __init__(
        self, cfg: CfgNode, dataset: DatasetBase, items: Sequence[Datum], model: ImageModel
    ) -> None:
        self._cfg, self.dataset, self._model = cfg, dataset, model
        self.items = items
        self.epoch = 0
        self._size = min(cfg.DATALOADER.TRAIN_X.BATCH_SIZE, len(items))
        self._steps = self._per_pass = len(items) // self._size

    def count_steps(self, steps: int) -> int:
        """Make an epoch that many batches instead, from passes that keep their partial batch."""
        self._steps, self._per_pass = steps, math.ceil(len(self.items) / self._size)
        return steps

    def __len__(self) -> int:
        return self._steps

    @property
    def is_augmented(self) -> bool:
        return any(name.startswith("random_") for name in self._cfg.INPUT.TRANSFORMS)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """This process's part of each batch: img [B, 3, H, W], label [B], and its `share` of it."""
        return self.of_epoch(self.epoch)

    def of_epoch(self, epoch: int) -> Iterator[dict[str, Any]]:
        whole = list(self._batches(epoch))
        # With more processes than images, a spare one repeats an image at no weight.
        parts = [ranks.shard(batch) or batch[:1] for batch in whole]
        draws, workers = chain.from_iterable(parts), self._cfg.DATALOADER.NUM_WORKERS
        loaded = prefetch(lambda draw: self.pixels(*draw), draws, workers, self._size)
        for batch, part in zip(whole, parts, strict=True):
            indices, pixels = [index for _, index in part], [next(loaded) for _ in part]
            share = len(ranks.shard(batch)) / len(batch)
            yield make_batch(self._model, self.items, indices, pixels) | {"share": share}

    def _batches(self, epoch: int) -> Iterator[list[tuple[int, int]]]:
        """Each image of the epoch's batches, as the number of its pass and its index."""

        @cache
        def order(number: int) -> list[int]:
            rng = np.random.default_rng([self._cfg.SEED, number])
            return rng.permutation(len(self.items)).tolist()

        for step in range(epoch * self._steps, (epoch + 1) * self._steps):
            number, batch = divmod(step, self._per_pass)
            indices = order(number)[batch * self._size : (batch + 1) * self._size]
            yield [(number, index) for index in indices]

    def pixels(self, pass_number: int, index: int) -> Tensor:
        settings, preprocess = self._cfg.INPUT, self._model.preprocess
        rng = np.random.default_rng([self._cfg.SEED, pass_number, index + 1])
        image: Image.Image = self.dataset.read(self.items[index])
        if "random_resized_crop" in settings.TRANSFORMS:
            box = random_box(rng, image.height, image.width, settings.RRCROP_SCALE)
            pixels = as_pixels(resized_crop(image, box, preprocess.size, preprocess.interpolation))
        else:
            pixels = centre_pixels(image, preprocess)
        flip = "random_flip" in settings.TRANSFORMS and rng.random() < 0.5
        return pixels.flip(-1) if flip else pixels
