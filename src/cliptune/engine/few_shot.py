"""The base of the methods that train on labelled images."""

import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from cliptune.data import Datum, UnreadableImage
from cliptune.errors import CliptuneError
from cliptune.progress import progress_bar
from cliptune.prompts.checkpoints import Checkpoint, first_token, open_checkpoint

from . import provenance, ranks
from .config import Settings
from .evaluation import with_skipping_advice
from .optimization import build_optimizer, learning_rate
from .prefetch import prefetch
from .scalars import Figures
from .selection import signatures
from .trainer import Trainer
from .training import final_checkpoint, train_and_test
from .training_batches import TrainingBatches, check_transforms

logger = logging.getLogger(__name__)

PUBLISHED_SHOTS = 16


class FewShotTrainer(Trainer):
    """Call `register_model` in `build_model`; write `forward_backward` and `model_inference`."""

    trains = True
    _trained_here = False
    _share = 1.0

    @classmethod
    def recipe(cls, settings: Settings) -> Settings:
        """CoOp's, less the number of epochs."""
        return {
            "DATASET.NUM_SHOTS": PUBLISHED_SHOTS,
            "INPUT.TRANSFORMS": ("random_resized_crop", "random_flip", "normalize"),
            "OPTIM.NAME": "sgd",
            "OPTIM.LR": 0.002,
            "OPTIM.LR_SCHEDULER": "cosine",
            "OPTIM.WARMUP_EPOCH": 1,
            "OPTIM.WARMUP_TYPE": "constant",
        }

    def check_cfg(self, cfg: CfgNode) -> None:
        check_transforms(cfg)

    def register_model(
        self, name: str, model: nn.Module, optim: torch.optim.Optimizer | None = None
    ) -> None:
        """Name the one module that learns. Its optimiser follows the config's OPTIM schedule."""
        if hasattr(self, "model_name"):
            raise ValueError("A trainer has one model. Put its parts in an nn.ModuleDict.")
        self.model_name, self.model = name, model.to(self.device).eval()
        self.optim = optim or build_optimizer(model.parameters(), self.cfg.OPTIM)
        self._scaler = torch.GradScaler(self.device.type, enabled=self.precision.name == "fp16")

    def forward_backward(self, batch: dict[str, Any]) -> Figures:
        """One step on batch["img"] [B, 3, H, W] and batch["label"] [B]. Returns figures to log."""
        raise NotImplementedError

    def model_backward_and_update(self, loss: Tensor) -> float:
        """`loss` is the mean over this process's images. Returns the mean over all processes'."""
        self.optim.zero_grad()
        self._scaler.scale(loss * self._share).backward()
        whole_loss = loss.detach() * self._share
        ranks.add_up([whole_loss, *(p.grad for p in self.model.parameters() if p.grad is not None)])
        if not whole_loss.isfinite():
            raise self._diverged()
        self._scaler.step(self.optim)
        self._scaler.update()
        return float(whole_loss)

    @cached_property
    def train_loader_x(self) -> TrainingBatches:
        items = self.readable(self.dataset.train_x)
        if not items:
            raise CliptuneError(f"No training image could be read. Check {self.dataset.root}.")
        return TrainingBatches(self.cfg, self.dataset, items, self.image_model)

    def readable(self, items: list[Datum]) -> list[Datum]:
        """With SKIP_UNREADABLE, the items whose image opens. Otherwise a bad one stops the run."""

        def opens(datum: Datum) -> bool:
            try:
                self.dataset.read(datum)
            except UnreadableImage as error:
                self.dataset.note(f"Left out of training: {self.skip(datum, error).name}.")
                return False
            return True

        if not self.cfg.DATASET.SKIP_UNREADABLE:
            return items
        verdicts = prefetch(opens, items, self.cfg.DATALOADER.NUM_WORKERS, 1)
        return [datum for datum, good in zip(items, verdicts, strict=True) if good]

    # Training

    def train(self) -> None:
        self._trained_here = True
        train_and_test(self)

    def fit(self) -> None:
        """The epochs alone, with no run folder."""
        for _ in self.epochs():
            pass

    def epochs(self, first: int = 0) -> Iterator[Figures]:
        """Trains, and pauses after each epoch with its figures."""
        steps, count = len(self.train_loader_x), self.cfg.OPTIM.MAX_EPOCH
        self._bar = progress_bar(desc="training", initial=first * steps, total=count * steps)
        with self._bar:
            for epoch in range(first, count):
                self.epoch = self.train_loader_x.epoch = epoch
                self.model.train()
                try:
                    with self.seeded(offset=epoch + 1), torch.enable_grad():
                        figures = self.run_epoch()
                except UnreadableImage as error:
                    raise with_skipping_advice(error) from error
                self.model.eval()
                if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
                    raise self._diverged()
                summary = " ".join(f"{name} {value:.4g}" for name, value in figures.items())
                logger.info("epoch [%d/%d] %s", epoch + 1, count, summary)
                yield figures

    def run_epoch(self) -> Figures:
        """Returns the epoch's mean figures."""
        lr = learning_rate(self.cfg.OPTIM, self.epoch)
        for group in self.optim.param_groups:
            group["lr"] = lr
        totals: Figures = {}
        for step, batch in enumerate(self.train_loader_x):
            self._share = batch["share"]
            figures = self.forward_backward(batch)
            totals = {name: totals.get(name, 0) + value for name, value in figures.items()}
            if step % self.cfg.TRAIN.PRINT_FREQ == 0:
                self._bar.set_postfix(figures, refresh=False)
            self._bar.update()
        means = {name: total / len(self.train_loader_x) for name, total in totals.items()}
        return means | {"lr": lr}

    def _diverged(self) -> CliptuneError:
        return CliptuneError(
            f"The loss is not finite in epoch {self.epoch + 1}. Lower OPTIM.LR, or set the "
            "trainer's PREC to fp32, and start again with --overwrite."
        )

    # Checkpoints

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """Put a checkpoint's weights into the model, or say why they do not fit."""
        checkpoint.check_backbone(self.clip)
        try:
            self.model.load_state_dict(checkpoint.weights)
        except RuntimeError as error:
            raise checkpoint.misfit(str(error)) from error

    def about_checkpoint(self) -> dict[str, Any]:
        """What a checkpoint says about itself."""
        return {
            "trainer": type(self).__name__,
            "backbone": self.clip.name,
            "first_token": first_token(self.clip),
            "dataset": self.dataset.name,
            "official_data": self.dataset.official,
            "classnames": self.dataset.classnames,
            "shots": self.cfg.DATASET.NUM_SHOTS,
            "max_epoch": self.cfg.OPTIM.MAX_EPOCH,
            "trained_on": self._signatures,
        }

    def checkpoint(self, path: Path, val_result: float | None = None) -> Checkpoint:
        """The model as it is now, ready to be written to `path`."""
        weights = {key: value.detach().clone() for key, value in self.model.state_dict().items()}
        optimizer = self.optim.state_dict()
        return Checkpoint(
            path, weights, self.epoch + 1, optimizer, val_result, self.about_checkpoint()
        )

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if not directory:
            return
        checkpoint = open_checkpoint(directory, epoch)
        self.load_weights(checkpoint)
        if checkpoint.path.resolve() == final_checkpoint(self).resolve():
            self._trained_here = True
        else:
            self.started_from = [checkpoint]

    @cached_property
    def _signatures(self) -> list[str]:
        return signatures(self.dataset, self.train_loader_x.items)

    # Testing

    def test(self, split: str | None = None) -> float:
        if not (self._trained_here or self.started_from):
            raise CliptuneError(
                f"{type(self).__name__} has not been trained. Give --model-dir a finished run, "
                "or leave out --eval-only."
            )
        return super().test(split)

    def own_checkpoints(self) -> list[Path]:
        return [final_checkpoint(self)] if self._trained_here else []

    def identity(self) -> dict[str, Any]:
        trained_on = None
        if self._trained_here:
            trained_on = provenance.images_digest(self.dataset, self.dataset.train_x)
        return super().identity() | {"the digest of the training images": trained_on}

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        training = {"shots": self.cfg.DATASET.NUM_SHOTS, "epochs": self.cfg.OPTIM.MAX_EPOCH}
        if not self._trained_here:
            (loaded,) = self.started_from
            training = {"shots": loaded.about.get("shots"), "epochs": loaded.epoch}
        return super().describe(skipped) | training
