"""Test data as it really comes: batches of a few classes, classes in runs, and long tails.

Batches and streams are those of StatA's paper (https://arxiv.org/abs/2501.03729).
"""

import math
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from yacs.config import CfgNode

from cliptune.errors import CliptuneError
from cliptune.progress import progress_bar

Members = list[np.ndarray]  # The images of each class that has any, in the dataset's order.


class Task(NamedTuple):
    """A method starts each task afresh."""

    images: np.ndarray  # Indices, in the order of arrival.
    batch_size: int  # How many of them a transductive method sees together.


Solver = Callable[[Task], np.ndarray]  # The predicted class of each of a task's images.


def few_classes(members: Members, settings: CfgNode, rng: np.random.Generator) -> Task:
    fewest, most = settings.CLASSES
    classes = rng.permutation(len(members))[: rng.integers(fewest, most + 1)]
    images = rng.permutation(np.concatenate([members[one] for one in classes]))
    return Task(images[: settings.BATCH_SIZE], settings.BATCH_SIZE)


def classes_in_runs(members: Members, settings: CfgNode, rng: np.random.Generator) -> Task:
    size = settings.STREAM_BATCH_SIZE
    batches = count_stream_batches(settings, sum(map(len, members)))
    if settings.CONCENTRATION:
        count = min(len(members), batches)
        shares = rng.dirichlet([settings.CONCENTRATION] * count, len(members)).cumsum(1)
        parts = [
            np.split(images, (len(images) * cuts[:-1]).astype(int))
            for images, cuts in zip(members, shares, strict=True)
        ]
        slots = [np.concatenate(slot) for slot in zip(*parts, strict=True)]
    else:
        slots = [members[one] for one in rng.permutation(len(members))]
    return Task(np.concatenate([rng.permutation(slot) for slot in slots])[: batches * size], size)


def count_stream_batches(settings: CfgNode, images: int) -> int:
    if settings.STREAMS and images < settings.STREAM_BATCH_SIZE:
        raise CliptuneError(
            f"A stream needs at least one batch of {settings.STREAM_BATCH_SIZE} images, and there "
            f"are {images}. Lower TASKS.STREAM_BATCH_SIZE."
        )
    return images // settings.STREAM_BATCH_SIZE


def long_tail(members: Members, settings: CfgNode, rng: np.random.Generator) -> Task:
    shares = rng.permutation(np.geomspace(1, 1 / settings.IMBALANCE, len(members)))
    kept = [
        rng.permutation(images)[: max(1, round(share * len(images)))]
        for images, share in zip(members, shares, strict=True)
    ]
    images = rng.permutation(np.concatenate(kept))
    return Task(images, len(images))


# By the key that says how many of them to draw.
KINDS = {"BATCHES": few_classes, "STREAMS": classes_in_runs, "LONG_TAILS": long_tail}


def asks_for_tasks(cfg: CfgNode) -> bool:
    return any(cfg.TASKS[kind] for kind in KINDS)


def check_tasks(cfg: CfgNode) -> None:
    bounds = list(cfg.TASKS.CLASSES)
    if [*map(type, bounds)] != [int, int] or not 1 <= bounds[0] <= bounds[1]:
        raise CliptuneError(
            f"TASKS.CLASSES is {bounds}. Give the fewest and the most classes of a batch, such "
            "as [1, 4]."
        )


def draw_tasks(cfg: CfgNode, kind: str, labels: np.ndarray) -> Iterator[Task]:
    """Every method gets the same tasks, and fewer tasks are the first of more."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for number in range(cfg.TASKS[kind]):
        rng = np.random.default_rng([cfg.SEED, list(KINDS).index(kind), number])
        yield KINDS[kind](members, cfg.TASKS, rng)


def measure_tasks(cfg: CfgNode, labels: np.ndarray, solve: Solver) -> dict[str, Any]:
    """What results.json has under `tasks`. Accuracies are in percent."""
    found = {}
    for kind in filter(cfg.TASKS.get, KINDS):
        name, drawn = kind.lower().replace("_", " "), draw_tasks(cfg, kind, labels)
        accuracies = [
            100 * float((solve(task) == labels[task.images]).mean())
            for task in progress_bar(drawn, total=cfg.TASKS[kind], desc=name, unit="task")
        ]
        worst = sorted(accuracies)[: math.ceil(len(accuracies) / 10)]
        found[name] = {
            "mean": fmean(accuracies),
            "worst_tenth": fmean(worst),
            "worst": worst[0],
            "accuracies": accuracies,
        }
    return found
