"""From a method's logits and a picture's features to all that is said of the picture."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.engine import Trainer
from cliptune.errors import CliptuneError
from cliptune.heads import Confidence, Familiarity
from cliptune.prompts import unit

from .prediction import NO_LABEL, UNKNOWN, Prediction


@dataclass(frozen=True)
class Readout:
    labels: Sequence[str]
    confidence: Confidence | None = None
    sigmoid_scale_and_bias: tuple[float, float] | None = None
    threshold: float = -math.inf

    @classmethod
    def of(cls, trainer: Trainer, confidence: Confidence | None, reject: float) -> Self:
        labels = trainer.dataset.shown_labels
        check_rejectable(labels, reject)
        confidence = confidence or _by_names_alone(trainer)
        familiarity = confidence.familiarity if confidence else Familiarity.of_names(torch.empty(0))
        model: Any = trainer.image_model
        sigmoid = (model.logit_scale, model.logit_bias) if getattr(model, "logit_bias", 0) else None
        return cls(labels, confidence, sigmoid, familiarity.threshold(reject))

    def outputs(self, logits: Tensor, features: Tensor | None) -> dict[str, Tensor]:
        """[B, C], and [B, D] not of unit length -> the logits, and scores [B]."""
        sure = self.confidence
        logits = logits * (sure.logit_factor if sure else 1)
        if not sure or features is None or features.shape[1] != sure.name_features.shape[1]:
            return {"logits": logits, "familiarity": logits.amax(1)}
        features = unit(features.detach().cpu())
        outputs = {"logits": logits, "familiarity": sure.familiarity(features)}
        if self.sigmoid_scale_and_bias:
            scale, bias = self.sigmoid_scale_and_bias
            cosines = (features * sure.name_features[logits.argmax(1)]).sum(1)
            outputs["sigmoid"] = (scale * cosines + bias).sigmoid()
        return outputs

    def predictions(self, logits: Tensor, features: Tensor | None) -> Iterator[Prediction]:
        scores = self.outputs(logits, features)
        for at, row in enumerate(scores.pop("logits")):
            own: dict[str, Any] = {name: float(score[at]) for name, score in scores.items()}
            if own["familiarity"] < self.threshold:
                own |= {"name": UNKNOWN, "label": NO_LABEL}
            yield replace(Prediction.from_logits(row, self.labels), **own)


def check_rejectable(labels: Sequence[str], share: float) -> None:
    if share and UNKNOWN in map(str.lower, labels):
        raise CliptuneError(f"A class is called {UNKNOWN!r}, as a rejected picture is. Rename it.")


def _by_names_alone(trainer: Trainer) -> Confidence | None:
    if not hasattr(trainer.image_model, "text"):  # MEMO's ImageNet classifiers.
        return None
    try:
        text = trainer.encode_wordings().cpu()
    except CliptuneError:  # A probe's labels may be too long for a prompt.
        return None
    return Confidence(text, Familiarity.of_names(text))
