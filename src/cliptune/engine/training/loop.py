"""The epoch loop, which calls Dassl's hooks."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn
from yacs.config import CfgNode

from cliptune import ranks
from cliptune.data import UnreadableImage
from cliptune.engine.evaluation.scoring import with_skipping_advice
from cliptune.errors import CliptuneError
from cliptune.progress import progress_bar
from cliptune.prompts import Checkpoint

from .batches import TrainingBatches
from .optimization import set_rates
from .scalars import Metrics
from .step import Stepper

logger = logging.getLogger(__name__)


class Trainable(Protocol):
    """What this room asks of a trainer. `FewShotTrainer` describes each."""

    cfg: CfgNode
    model_name: str
    learned: nn.Module
    optim: Any
    sched: Any
    stepper: Stepper
    epoch: int
    batch_idx: int
    num_batches: int

    @property
    def train_loader_x(self) -> TrainingBatches: ...
    def seeded(self, offset: int = 0) -> AbstractContextManager[None]: ...
    def epochs(self, first: int = 0) -> Iterator[Metrics]: ...
    def before_train(self) -> None: ...
    def before_epoch(self) -> None: ...
    def run_epoch(self) -> Metrics: ...
    def forward_backward(self, batch: dict[str, Any]) -> Metrics: ...
    def after_epoch(self) -> None: ...
    def after_train(self) -> None: ...
    def checkpoint(self, path: Path, val_result: float | None = None) -> Checkpoint: ...
    def load_weights(self, checkpoint: Checkpoint) -> None: ...


def run_epochs(trainer: Trainable, first: int) -> Iterator[Metrics]:
    count = trainer.cfg.OPTIM.MAX_EPOCH
    trainer.num_batches = len(trainer.train_loader_x)
    for epoch in progress_bar(range(first, count), desc="training", initial=first, total=count):
        trainer.epoch = trainer.train_loader_x.epoch = epoch
        if trainer.optim and not trainer.sched:
            set_rates(trainer.optim, trainer.cfg.OPTIM, epoch)
        trainer.learned.train()
        try:
            with trainer.seeded(offset=epoch + 1), torch.enable_grad():
                trainer.before_epoch()
                metrics = trainer.run_epoch() or {}
                trainer.after_epoch()
                if epoch + 1 == count:
                    trainer.after_train()
        except UnreadableImage as error:
            raise with_skipping_advice(error) from error
        trainer.learned.eval()
        _check_weights(trainer)
        summary = " ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        if summary or count > 1:
            logger.info("epoch [%d/%d] %s", epoch + 1, count, summary)
        yield metrics


def run_batches(trainer: Trainable) -> Metrics:
    """Returns the means over the epoch."""
    lr = trainer.optim.param_groups[0]["lr"]
    totals: Metrics = {}
    with progress_bar(trainer.train_loader_x, unit="batch") as batches:
        for trainer.batch_idx, batch in enumerate(batches):
            trainer.stepper.weight = batch["share"]
            metrics = {
                name: float(value) for name, value in trainer.forward_backward(batch).items()
            }
            totals |= {name: totals.get(name, 0) + value for name, value in metrics.items()}
            if trainer.batch_idx % trainer.cfg.TRAIN.PRINT_FREQ == 0:
                batches.set_postfix(metrics, refresh=False)
    return {name: total / trainer.num_batches for name, total in totals.items()} | {"lr": lr}


def _check_weights(trainer: Trainable) -> None:
    sums = [float(weight.detach().abs().sum()) for weight in trainer.learned.parameters()]
    if not torch.tensor(sums).isfinite().all():
        raise diverged(trainer.epoch)
    if not torch.allclose(torch.tensor(ranks.all_gather(sums)), torch.tensor(sums), rtol=1e-6):
        raise CliptuneError(
            "The processes have learned different weights. Step through model_backward_and_update "
            "or apply_gradients, which average over them, or train in one process."
        )


def diverged(epoch: int) -> CliptuneError:
    return CliptuneError(
        f"The loss is not finite in epoch {epoch + 1}. Lower OPTIM.LR, or set the "
        "trainer's PREC to fp32, and start again with --overwrite."
    )
