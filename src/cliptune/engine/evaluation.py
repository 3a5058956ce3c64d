"""The evaluation loop: shared among the processes, and resumable."""

import logging
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from yacs.config import CfgNode

from cliptune.data import DatasetBase, Datum, UnreadableImage
from cliptune.errors import CliptuneError
from cliptune.progress import progress_bar
from cliptune.report.metrics import group_metrics
from cliptune.report.runs import PredictionRow as Prediction

from . import ranks
from .evaluator import Classification
from .journal import Journal
from .prefetch import batches
from .registry import EVALUATOR_REGISTRY

logger = logging.getLogger(__name__)

RECORDS_AT_ONCE = 256


@dataclass(frozen=True)
class Scored:
    positions: Sequence[int]  # In the list of items that was given.
    logits: Tensor  # [B, C]


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


Scorer = Callable[[Sequence[Datum]], Iterator[Scored | Skipped]]


def with_skipping_advice(error: UnreadableImage) -> CliptuneError:
    return CliptuneError(f"{error} To leave such files out, add: DATASET.SKIP_UNREADABLE True")


def checked(logits: Tensor, names: Sequence[str]) -> Tensor:
    """Brings logits [B, C] to the CPU. For a GPU, this is where each batch is waited for."""
    logits = logits.detach().float().cpu()
    for name, row in zip(names, logits, strict=True):
        if not row.softmax(0).isfinite().all():
            raise CliptuneError(
                f"The loss or the logits for {name} are not finite. Lower the trainer's LR, "
                "or set its PREC to fp32."
            )
    return logits


def score_remaining(
    score: Scorer, items: Sequence[Datum], journal: Journal
) -> tuple[int, list[str]]:
    """Fill the journal. Returns how many items it held already, and the names of those skipped."""
    done = ranks.on_first(lambda: set(journal.places()))
    if done:
        logger.info("Resuming: %d of %d images are done.", len(done), len(items))
    mine = ranks.share([index for index in range(len(items)) if index not in done])
    skipped, stored = [], 0
    with progress_bar(total=len(mine), desc="testing", unit="image") as bar:
        for outcome in score([items[index] for index in mine]):
            if isinstance(outcome, Skipped):
                logger.warning("Skipping %s: %s", outcome.name, outcome.reason)
                skipped.append(outcome.name)
                continue
            indices = [mine[position] for position in outcome.positions]
            logits = checked(outcome.logits, [items[index].impath for index in indices])
            journal.append(indices, logits.numpy())
            stored += len(indices)
            bar.update(len(indices))
    expected = len(done) + sum(ranks.gather(stored))
    if (found := ranks.on_first(lambda: len(journal.places()))) < expected:
        raise CliptuneError(
            f"Only {found} of {expected} predictions are in the run folder. Give the command "
            "again; on several machines, with --output-dir on a file system that they share."
        )
    names = (name for of_rank in ranks.gather(skipped) for name in of_rank)
    return len(done), list(dict.fromkeys(names))


def summarize(
    cfg: CfgNode, dataset: DatasetBase, items: Sequence[Datum], journal: Journal
) -> tuple[dict[str, Any], list[Prediction]]:
    """The standard metrics, then what the configured evaluator adds; and each prediction."""
    standard = Classification(cfg, dataset.lab2cname)
    configured = EVALUATOR_REGISTRY.get(cfg.TEST.EVALUATOR)
    others = [] if configured is Classification else [configured(cfg, lab2cname=dataset.lab2cname)]
    scored: list[Datum] = []
    for records in batches(journal.records(), RECORDS_AT_ONCE):
        batch = [items[index] for index, _ in records]
        logits = torch.from_numpy(np.stack([row for _, row in records]))
        for evaluator in (standard, *others):
            evaluator.process(logits, torch.tensor([datum.label for datum in batch]))
        scored += batch
    if not scored:
        raise CliptuneError(f"No image of {dataset.name} could be read. Check {dataset.root}.")

    groups = [datum.group for datum in scored]
    metrics = standard.evaluate()
    metrics |= group_metrics(np.array(standard.labels), np.array(standard.predictions), groups)
    for evaluator in others:
        added = evaluator.evaluate().items()
        metrics["evaluator"] = {k: float(v) for k, v in added if isinstance(v, numbers.Real)}
    names = dataset.classnames
    predictions = [
        Prediction(
            relative_path(dataset, datum),
            datum.label,
            predicted,
            confidence,
            names[datum.label],
            names[predicted],
            datum.group,
        )
        for datum, predicted, confidence in zip(
            scored, standard.predictions, standard.confidences, strict=True
        )
    ]
    return metrics, predictions


def relative_path(dataset: DatasetBase, datum: Datum) -> str:
    return Path(os.path.relpath(datum.impath, dataset.root)).as_posix()
