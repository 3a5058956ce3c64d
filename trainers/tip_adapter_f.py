"""Tip-Adapter-F: Tip-Adapter with trained keys (https://arxiv.org/abs/2207.09519)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional as F

from cliptune.engine import TRAINER_REGISTRY, Examples, option

from .tip_adapter import TipAdapter, TipAdapterOptions

BATCH_SIZE = 256


@dataclass(frozen=True)
class TipAdapterFOptions(TipAdapterOptions):
    EPOCHS: int = option(None, least=1)  # The authors' for a benchmark, else 20.
    KEY_LR: float = option(0.001, least=0)  # AdamW's learning rate.


@TRAINER_REGISTRY.register()
class TipAdapterF(TipAdapter):
    """Tip-Adapter, with its keys trained on fresh views. Validation chooses the epoch."""

    options: TipAdapterFOptions
    revision = 1

    def automatic_options(self) -> dict[str, Any]:
        return super().automatic_options() | {
            "EPOCHS": 100 if self.dataset.name == "EuroSAT" else 20
        }

    def tune_keys(self, val: Examples | None) -> None:
        model, options = self.model, self.options
        keys, labels = model.keys.requires_grad_(), model.labels
        optimizer = torch.optim.AdamW([keys], options.KEY_LR, eps=1e-4)
        steps = options.EPOCHS * math.ceil(len(labels) / BATCH_SIZE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        best, most_correct = keys, -1
        for epoch in range(options.EPOCHS):
            features = self.augmented_features(options.KEY_VIEWS + epoch)
            for batch in torch.randperm(len(labels)).split(BATCH_SIZE):
                optimizer.zero_grad()
                F.cross_entropy(model.classify(features[batch]), labels[batch]).backward()
                optimizer.step()
                schedule.step()
            if val:
                answers = model.classify(val.views.raw_features[:, 0]).argmax(1)
                if (correct := int((answers == val.labels).sum())) > most_correct:
                    best, most_correct = keys.detach().clone(), correct
        model.keys = best.detach()
