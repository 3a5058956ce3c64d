"""Measures how often the interval of a promised recall holds, with rejection, for docs/results.md.

python scripts/measure_recall.py google/siglip-base-patch16-224 trashnet metal
"""

import sys
from random import Random
from statistics import fmean

import torch
from fit_data import read_data

from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.goals import Goals
from cliptune.classifier.model.loading import build_model
from cliptune.classifier.project import Project

RECALL, REJECT, LABELS_A_CLASS, SEEDS = 0.95, 0.05, 40, range(1, 21)


def measure(backbone: str, dataset: str, name: str) -> None:
    data, goals = read_data(dataset), Goals(recall={name: RECALL}, reject=REJECT)
    model = build_model(ModelConfig(data.classes, backbone, AUTO, goals=goals), uses_cache=True)
    project = Project.encoded(model, [item.picture for item in (*data.test, *data.part)])
    gallery, label = project.gallery, data.classes.labels.index(name)
    rows = [gallery.index_of(item.picture) for item in data.test]
    is_own, figures = torch.tensor([item.labels == (label,) for item in data.test]), []
    for seed in SEEDS:
        rng, classes = Random(seed), data.by_class(data.part)
        items = [one for own in classes for one in rng.sample(own, min(LABELS_A_CLASS, len(own)))]
        fitted = project.with_config(seed=seed).fit(items).model
        assert fitted.config.summary
        head = getattr(fitted, "head")  # noqa: B009
        scores = fitted.calibrated(head(gallery.features[rows]), gallery.embeddings[rows])
        answers, is_known = fitted.config.decision.answers(*scores)
        shares = answers[is_own, label], answers[~is_own, label], ~is_known
        recall, false_alarms, unknown = (100 * float(one.float().mean()) for one in shares)
        [promise] = fitted.config.summary.thresholds
        holds = promise.interval[0] <= recall <= promise.interval[1]
        figures.append((holds, recall, false_alarms, promise.false_alarms or 0, unknown))
    held, *means = map(fmean, zip(*figures, strict=True))
    print(f"The interval held in {held * len(SEEDS):.0f} of {len(SEEDS)}.")
    print("Recall {:.1f}, false alarms {:.1f} (printed: {:.1f}), unknown {:.1f}.".format(*means))


if __name__ == "__main__":
    measure(*sys.argv[1:])
