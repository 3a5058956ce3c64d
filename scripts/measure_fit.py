"""Measures `fit` on benchmarks, against each candidate in hindsight, for docs/results.md.

    python scripts/measure_fit.py google/siglip-base-patch16-224 caltech101 eurosat ucf101 > fit.csv

With 0 labels it gets the 16 shots' pictures without their labels.
"""

import csv
import sys
from collections.abc import Iterator
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.run.job import Job, build_config
from cliptune.report.metrics import accuracy_interval, calibration

SHOTS, SEEDS = (0, 1, 4, 16), (1, 2, 3)
REJECTED_SHARE = 0.05


def fitted(backbone: str, dataset: str, shots: int, seed: int, classes: str = "all") -> Any:
    settings = {
        "DATASET.NUM_SHOTS": shots or max(SHOTS),
        "DATASET.SUBSAMPLE_CLASSES": classes,
        "TRAINER.AUTO.USE_LABELS": shots > 0,
    }
    overrides = [part for pair in settings.items() for part in pair]
    job = Job("Auto", dataset, backbone=backbone, seed=seed, overrides=overrides)
    trainer = TRAINER_REGISTRY.get("Auto")(build_config(job))
    trainer.fit()
    return trainer


def rows(backbone: str, dataset: str) -> Iterator[dict[str, Any]]:
    first = fitted(backbone, dataset, 1, 1)
    test = first.features_of(first.dataset.test)
    features, labels = test.views.features[:, 0].cpu(), test.labels.cpu()

    def accuracy(logits: Tensor) -> float:
        return 100 * float((logits.argmax(1) == labels).double().mean())

    for shots in SHOTS:
        for seed in SEEDS:
            auto = fitted(backbone, dataset, shots, seed)
            logits = auto.classify_features(features.to(auto.device)).cpu()
            hits, confidences = logits.argmax(1) == labels, logits.softmax(1).amax(1)
            row = {"dataset": dataset, "shots": shots, "seed": seed, "test": accuracy(logits)}
            row["ece"] = calibration(hits.numpy(), confidences.numpy()).expected_error
            row["Zero-shot"] = accuracy(auto.zero_shot(features))
            if choice := auto.choice:
                right = choice.logits.argmax(1) == auto.examples.labels.cpu()[choice.held_out]
                low, high = accuracy_interval(int(right.sum()), len(right))
                row |= {"chosen": choice.chosen.name, "low": low, "high": high}
                row |= {one.name: accuracy(one.head(features)) for one in choice.candidates}
            if shots == 4:
                half = fitted(backbone, dataset, shots, seed, classes="base")
                known, familiarity = labels < half.dataset.num_classes, half.confidence.familiarity
                scores = familiarity(features)
                softmax = half.classify_features(features.to(half.device)).softmax(1).amax(1).cpu()
                rejected = (scores < familiarity.threshold(REJECTED_SHARE)).double()
                row["auroc"] = 100 * roc_auc_score(known, scores)
                row["softmax_auroc"] = 100 * roc_auc_score(known, softmax)
                row["known_rejected"] = 100 * float(rejected[known].mean())
                row["unknown_rejected"] = 100 * float(rejected[~known].mean())
            yield row


if __name__ == "__main__":
    with torch.no_grad():
        table = [row for dataset in sys.argv[2:] for row in rows(sys.argv[1], dataset)]
    writer = csv.DictWriter(sys.stdout, list(dict.fromkeys(key for row in table for key in row)))
    writer.writeheader()
    writer.writerows(table)
