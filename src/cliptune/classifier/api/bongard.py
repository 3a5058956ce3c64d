"""One Bongard-style task: which queries belong with the positive examples?"""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import torch

from cliptune.backbone import load_clip
from cliptune.backbone.names import BackboneSource
from cliptune.data import UnreadableImage
from cliptune.data.benchmarks.bongard import SIDES, BongardImage, BongardTask
from cliptune.data.classes import Classes
from cliptune.data.pictures import Picture, listed
from cliptune.data.viewing import Viewed, Viewing
from cliptune.engine import TRAINER_REGISTRY, Skipped
from cliptune.errors import CliptuneError
from cliptune.heads import ONE_LABEL
from cliptune.heads.head import checked

from ..model.method import PictureDataset, method_config
from ..prediction import Prediction, predictions_of


@torch.inference_mode(False)
def solve_bongard(
    positives: Iterable[Picture],
    negatives: Iterable[Picture],
    queries: Iterable[Picture],
    backbone: BackboneSource = "RN50",
    *,
    method: str = "BongardSVM",
    options: Mapping[str, Any] | None = None,
    seed: int = 1,
    use_cuda: bool = True,
) -> list[Prediction]:
    """For each query, "positive" or "negative". It needs no class names.

    `method` may also be BongardMean or BongardTPT, and `options` are its own, such as ENCODER.
    """
    numbers, viewing = map(str, count()), Viewing(keeps_edges=False)
    yes, no, asked = (
        tuple(BongardImage(next(numbers), None, Viewed(one, viewing)) for one in listed(pictures))
        for pictures in (positives, negatives, queries)
    )
    if not (yes and no and asked):
        raise CliptuneError("A task needs at least one positive, one negative and one query.")
    if not getattr(kind := TRAINER_REGISTRY.get(method), "solves_tasks", False):
        raise CliptuneError(f"{method} does not solve Bongard tasks. Choose one like BongardSVM.")
    cfg = method_config(method, options or {}, {"SEED": int(seed), "USE_CUDA": bool(use_cuda)})
    dataset = PictureDataset(cfg, Classes.named(SIDES))
    trainer = kind(cfg, dataset, lambda _, precision: load_clip(backbone, precision))
    task = BongardTask("", yes, no)
    (solved,) = trainer.score([task.ask(query, 0) for query in asked])
    if isinstance(solved, Skipped):
        raise UnreadableImage(solved.reason)
    return predictions_of(ONE_LABEL, checked(solved.logits, ["a query"] * len(asked)), list(SIDES))
