"""Trained methods, such as CoOp, as candidates beside the heads."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cliptune.data import UnreadableImage
from cliptune.data.collection import Collection
from cliptune.errors import CliptuneError
from cliptune.heads import Confidence, Familiarity, Fit
from cliptune.heads.choice import OutsideLearner

from .config import AUTO
from .head_model import HeadModel
from .method import trainer_class
from .trainer_model import TrainerModel

logger = logging.getLogger(__name__)


class TrainedCandidates:
    def __init__(
        self, auto: HeadModel, methods: Sequence[str], options: dict[str, Any], epochs: int
    ) -> None:
        for method in methods:
            if not trainer_class(method).trains or method == AUTO:
                raise CliptuneError(
                    f"{method} is not trained on labels. Add one such as CoOp or CLIPLoRA."
                )
        self._auto, self._methods, self._options, self._epochs = auto, methods, options, epochs

    def learners(self, examples: Collection) -> dict[str, OutsideLearner]:
        return {one: partial(self._held_out_logits, one, examples) for one in self._methods}

    def winner(self, fit: Fit, examples: Collection) -> TrainerModel:
        """The chosen one, trained on all the examples and calibrated."""
        assert fit.choice
        method = fit.choice.chosen.name
        model, confidence = self._trained(method, examples), fit.confidence
        if model.changes_image_tower:  # It needs the classes' places among its own features.
            features, text = model.embed([item.picture for item in examples]), model.name_features()
            labels = torch.tensor([item.labels[0] for item in examples])
            assert text is not None
            confidence = Confidence(text, Familiarity.fit(features, labels, text))
        confidence = replace(confidence, logit_factor=fit.choice.chosen.weights[method])
        config = replace(model.config.with_confidence(confidence), reject=self._auto.config.reject)
        return TrainerModel(config, model.backbone, model.use_cuda)

    def _held_out_logits(
        self, method: str, examples: Collection, train: Tensor, others: Tensor
    ) -> Tensor:
        logger.info("Training %s on %d pictures, to try it on %d.", method, len(train), len(others))
        model = self._trained(method, [examples[at] for at in train.tolist()])
        logits = []
        for batch in model.score([examples[at].picture for at in others.tolist()]):
            if isinstance(batch, UnreadableImage):
                raise batch
            logits.append(batch.logits)
        return torch.cat(logits)

    def _trained(self, method: str, examples: Collection) -> TrainerModel:
        auto = self._auto
        config = replace(auto.config, method=method, options=self._options, reject=0.0)
        return TrainerModel(config, auto.backbone, auto.use_cuda).trained(examples, self._epochs)
