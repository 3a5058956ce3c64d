"""Times one of the jobs that follow encoding, on made-up features of SigLIP's and DINOv2's sizes.

python scripts/measure_heads.py copies 100000
"""

import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.heads import TrainingSet, find_groups, fit_head
from cliptune.heads.candidates import FeatureSet
from cliptune.heads.suggestions import suggest
from cliptune.peak_memory import peak_gigabytes

WIDTH, PARTS, CLASSES, LABELLED, SUGGESTED = 768, 4, 10, 100, 40
NOISE, LOGIT_SCALE = 4.0, 100.0


def pictures(count: int, parts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Features [N, parts * WIDTH], labels [N], and the features of the classes' names."""
    labels, centres = torch.arange(count) % CLASSES, torch.randn(CLASSES, parts * WIDTH)
    features = torch.randn(count, parts * WIDTH).mul_(NOISE)
    for label, centre in enumerate(centres):
        features[label::CLASSES] += centre
    features[:, :WIDTH] = F.normalize(features[:, :WIDTH])
    return features, labels, F.normalize(centres[:, :WIDTH] + NOISE * torch.randn(CLASSES, WIDTH))


def copies(count: int) -> Callable[[], object]:
    features, labels, _ = pictures(count, 1)
    return lambda: find_groups(TrainingSet.of(features, labels, CLASSES), [""] * count)


def fit(count: int) -> Callable[[], object]:
    features, labels, text = pictures(LABELLED + count, PARTS)
    targets = F.one_hot(labels[:LABELLED]).bool()
    own = TrainingSet.of_targets(features[:LABELLED], targets, features[LABELLED:], [WIDTH] * PARTS)
    sets = [FeatureSet("middle blocks", PARTS - 1), FeatureSet("two encoders", PARTS, True)]
    return lambda: fit_head(own, text, text, LOGIT_SCALE, 1, feature_sets=sets)


def suggestions(count: int) -> Callable[[], object]:
    features, taken = pictures(count, PARTS)[0], torch.zeros(count, dtype=torch.bool)
    return lambda: suggest(features, [WIDTH] * PARTS, taken, SUGGESTED, 1)


if __name__ == "__main__":
    torch.manual_seed(0)
    job = {"copies": copies, "fit": fit, "suggest": suggestions}[sys.argv[1]](int(sys.argv[2]))
    start = time.perf_counter()
    job()
    print(f"{time.perf_counter() - start:.1f} s, {peak_gigabytes():.1f} GB")
