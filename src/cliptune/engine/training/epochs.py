"""The epoch loop, with Dassl's hooks, and what a training step may use."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from cliptune import ranks
from cliptune.data import Datum
from cliptune.engine.evaluation.scoring import read_batches
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.progress import progress_bar

from .batches import TrainingBatches, check_transforms
from .optimization import Gradients, Stepper, build_optimizer, set_rates

logger = logging.getLogger(__name__)

Metrics = dict[str, float]


class Diverged(CliptuneError):
    """A training whose loss or weights are no longer finite."""


class EpochLoop(Setup):
    """The half of a `FewShotTrainer` that knows nothing of run folders, or of testing."""

    trains = True
    optim: Any = None
    sched: Any = None
    epoch = batch_idx = num_batches = 0

    # What a method writes

    def forward_backward(self, batch: dict[str, Any]) -> Metrics:
        """One step on batch["img"] [B, 3, H, W] and batch["label"] [B]. Returns metrics to log."""
        raise NotImplementedError

    def before_train(self) -> None:
        """It runs again when a run resumes, before the weights are restored."""

    def before_epoch(self) -> None:
        """`self.epoch` counts from 0."""

    def run_epoch(self) -> Metrics:
        """Returns the means over the epoch."""
        lr = self.optim.param_groups[0]["lr"]
        totals: Metrics = {}
        with progress_bar(self.train_loader_x, unit="batch") as batches:
            for self.batch_idx, batch in enumerate(batches):
                self.stepper.weight = batch["share"]
                metrics = {name: float(one) for name, one in self.forward_backward(batch).items()}
                totals |= {name: totals.get(name, 0) + value for name, value in metrics.items()}
                if self.batch_idx % self.cfg.TRAIN.PRINT_FREQ == 0:
                    batches.set_postfix(metrics, refresh=False)
        return {name: total / self.num_batches for name, total in totals.items()} | {"lr": lr}

    def after_epoch(self) -> None:
        """The epoch is saved after this."""

    def after_train(self) -> None:
        """The last epoch is saved and tested after this, so it may still change the weights."""

    # What a method can use

    def register_model(
        self, name: str, model: nn.Module, optim: Any = None, sched: Any = None
    ) -> None:
        """Name the one module that learns. It is `self.learned`, and by default `self.model` too.

        Without `sched`, each group's rate follows the config's schedule from its own start. With
        one, the trainer steps it through `update_lr`, as in Dassl.
        """
        if hasattr(self, "model_name"):
            raise ValueError("A trainer has one model. Put its parts in an nn.ModuleDict.")
        check_transforms(self.cfg)
        self.model_name, self.learned = name, model.to(self.device).eval()
        self.model = getattr(self, "model", model)
        self.optim = optim or self._default_optimizer()
        self.sched, self.stepper = sched, Stepper(self.precision)

    def _default_optimizer(self) -> Any:
        return build_optimizer(self.learned, self.cfg.OPTIM)

    def model_backward_and_update(self, loss: Tensor) -> float:
        """`loss` is the mean over this process's images. Returns the mean over all processes'."""
        gradients, whole_loss = self.gradients(loss), self.stepper.mean_loss(loss)
        if not torch.tensor(whole_loss).isfinite():
            raise self._diverged()
        self.apply_gradients(gradients)
        return whole_loss

    def gradients(self, loss: Tensor, retain_graph: bool = False) -> Gradients:
        """Each parameter's gradient of the whole batch's loss: the same on every process."""
        return self.stepper.gradients(self.optim, loss, retain_graph)

    def apply_gradients(self, gradients: Mapping[Tensor, Tensor]) -> None:
        """One step of the optimiser along these."""
        self.stepper.apply(self.optim, gradients)

    @cached_property
    def train_loader_x(self) -> TrainingBatches:
        items = self.readable(self.dataset.train_x)
        if not items:
            raise CliptuneError(f"No training image could be read. Check {self.dataset.root}.")
        return TrainingBatches(self.cfg, self.dataset, items, self.image_model)

    def readable(self, items: list[Datum]) -> list[Datum]:
        """With SKIP_UNREADABLE, the items whose image opens. Otherwise a bad one stops the run."""
        if not self.cfg.DATASET.SKIP_UNREADABLE:
            return items
        kept = []
        for skipped, read in read_batches(self, items, lambda _: None, 1):
            kept += [items[at] for at in read]
            for image in skipped:
                self.dataset.note(f"Left out of training: {image.name}.")
        return kept

    # Dassl's names for the same

    @property
    def dm(self) -> SimpleNamespace:
        data = self.dataset
        return SimpleNamespace(dataset=data, num_classes=data.num_classes, lab2cname=data.lab2cname)

    def parse_batch_train(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        return batch["img"], batch["label"]

    def update_lr(self) -> None:
        if self.sched:
            self.sched.step()

    def get_model_names(self) -> list[str]:
        return [self.model_name]

    @property
    def _models(self) -> dict[str, nn.Module]:
        return {self.model_name: self.learned}

    # The loop

    def fit(self) -> None:
        """The epochs alone, with no run folder."""
        self.before_train()
        for _ in self.epochs():
            pass

    def epochs(self, first: int = 0) -> Iterator[Metrics]:
        """Trains, and pauses after each epoch with its metrics."""
        count = self.cfg.OPTIM.MAX_EPOCH
        self.num_batches = len(self.train_loader_x)
        for epoch in progress_bar(range(first, count), desc="training", initial=first, total=count):
            self.epoch = self.train_loader_x.epoch = epoch
            if self.optim and not self.sched:
                set_rates(self.optim, self.cfg.OPTIM, epoch)
            self.learned.train()
            with self.seeded(offset=epoch + 1), torch.enable_grad():
                self.before_epoch()
                metrics = self.run_epoch() or {}
                self.after_epoch()
                if epoch + 1 == count:
                    self.after_train()
            self.learned.eval()
            self._check_weights()
            summary = " ".join(f"{name} {value:.4g}" for name, value in metrics.items())
            if summary or count > 1:
                logger.info("epoch [%d/%d] %s", epoch + 1, count, summary)
            yield metrics

    def _check_weights(self) -> None:
        sums = [float(weight.detach().abs().sum()) for weight in self.learned.parameters()]
        if not torch.tensor(sums).isfinite().all():
            raise self._diverged()
        if not torch.allclose(torch.tensor(ranks.all_gather(sums)), torch.tensor(sums), rtol=1e-6):
            raise CliptuneError(
                "The processes have learned different weights. Step through "
                "model_backward_and_update or apply_gradients, which average over them, or train "
                "in one process."
            )

    def _diverged(self) -> Diverged:
        more_bits = ", or set the trainer's PREC to fp32" if self.precision.approximate else ""
        return Diverged(
            f"The loss is not finite in epoch {self.epoch + 1}. Lower OPTIM.LR{more_bits}."
        )
