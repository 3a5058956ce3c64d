"""A classifier's metrics on labelled pictures, and its features of any."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from cliptune.adaptation import ViewMaker
from cliptune.adaptation.view_features import ViewEncoder
from cliptune.data.pictures import Picture, open_picture
from cliptune.engine import Classification, Trainer, batches, prefetch

from .prediction import Prediction


def metrics_of(
    predictions: Iterable[Prediction], labels: Iterable[int], classnames: Sequence[str]
) -> dict[str, Any]:
    evaluator = Classification(None, dict(enumerate(classnames)))
    for prediction, label in zip(predictions, labels, strict=True):
        evaluator.process(torch.as_tensor(prediction.logits)[None], torch.tensor([label]))
    return evaluator.evaluate()


def embed(trainer: Trainer, pictures: Sequence[Picture]) -> np.ndarray:
    """[N, D] of unit length, from the centre view alone."""
    clip, loader = trainer.clip, trainer.cfg.DATALOADER
    encoder = ViewEncoder(clip, ViewMaker(clip.preprocess, 1, False, 0))
    size = loader.TEST.BATCH_SIZE
    prepared = prefetch(
        lambda one: encoder.prepare(open_picture(one)), pictures, loader.NUM_WORKERS, size
    )
    parts = [encoder.encode(batch, trainer.learned_encoder()) for batch in batches(prepared, size)]
    return torch.cat(
        [torch.empty(0, clip.feature_width), *(p.features[:, 0].cpu() for p in parts)]
    ).numpy()
