"""Turns logits into metrics, with the three methods of a Dassl evaluator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from .metrics import classification_metrics, warn_if_near_chance


class Classification:
    def __init__(self, cfg: Any, lab2cname: Mapping[int, str], **_unused: Any) -> None:
        self.cfg = cfg
        self.classnames = [lab2cname[label] for label in range(len(lab2cname))]
        self.reset()

    def reset(self) -> None:
        self.labels: list[int] = []
        self.predictions: list[int] = []
        self.confidences: list[float] = []
        self._label_ranks: list[int] = []

    def process(self, logits: Tensor, labels: Tensor) -> None:
        """[B, C] and [B]."""
        ranking = logits.argsort(dim=1, descending=True, stable=True)
        self.labels += labels.tolist()
        self.predictions += ranking[:, 0].tolist()
        self.confidences += logits.softmax(1).amax(1).tolist()
        self._label_ranks += (ranking == labels[:, None]).int().argmax(1).tolist()

    def evaluate(self) -> dict[str, Any]:
        metrics = classification_metrics(
            np.array(self.labels),
            np.array(self.predictions),
            np.array(self.confidences),
            np.array(self._label_ranks),
            self.classnames,
        )
        warn_if_near_chance(metrics["accuracy"], metrics["accuracy_ci95"][0], len(self.classnames))
        return metrics
