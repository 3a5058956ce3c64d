"""The base of the methods that train on labelled images."""

import importlib.util
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from cliptune.data import Datum, UnreadableImage
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically
from cliptune.progress import progress_bar
from cliptune.prompts.checkpoints import (
    BEST_FILE,
    Checkpoint,
    epoch_file,
    find_checkpoint,
    first_token,
    read_checkpoint,
    saved_epochs,
    write_checkpoint,
)

from . import provenance, ranks
from .config import Settings
from .optimization import build_optimizer, learning_rate
from .prefetch import prefetch
from .run_folder import SHOTS_FILE, TENSORBOARD_FOLDER
from .trainer import Trainer
from .training_batches import TrainingBatches, check_transforms

logger = logging.getLogger(__name__)

PUBLISHED_SHOTS = 16
SHOTS_FORMAT = 1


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

    def forward_backward(self, batch: dict[str, Any]) -> dict[str, float]:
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

    @property
    def max_epoch(self) -> int:
        return self.cfg.OPTIM.MAX_EPOCH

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
        resume = [find_checkpoint(self.cfg.RESUME, name=self.model_name)] if self.cfg.RESUME else []
        with self.run_folder(reads=resume) as folder:
            ranks.on_first(lambda: self._save_shots(folder))
            with _scalar_writer(folder) as write_scalars:

                def after_epoch(figures: dict[str, float]) -> None:
                    write_scalars(figures, self.epoch + 1)
                    self._save_epoch(folder)

                self.fit(self._resume(folder), after_epoch)
            self.load_model(self._final_checkpoint)
            if not self.cfg.TEST.NO_TEST:
                self.finish(folder)

    def fit(
        self, first_epoch: int = 0, after_epoch: Callable[[dict[str, float]], None] | None = None
    ) -> None:
        """The epochs alone, with no run folder."""
        steps = len(self.train_loader_x)
        with progress_bar(
            desc="training", unit="batch", initial=first_epoch * steps, total=self.max_epoch * steps
        ) as self._bar:
            for epoch in range(first_epoch, self.max_epoch):
                self.epoch = self.train_loader_x.epoch = epoch
                with self.seeded(offset=epoch + 1), torch.enable_grad():
                    self.model.train()
                    figures = self.run_epoch()
                    self.model.eval()
                if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
                    raise self._diverged()
                summary = " ".join(f"{name} {value:.4g}" for name, value in figures.items())
                logger.info("epoch [%d/%d] %s", epoch + 1, self.max_epoch, summary)
                if after_epoch:
                    after_epoch(figures)

    def run_epoch(self) -> dict[str, float]:
        """Returns the epoch's mean figures."""
        lr = learning_rate(self.cfg.OPTIM, self.epoch)
        for group in self.optim.param_groups:
            group["lr"] = lr
        totals: dict[str, float] = {}
        for step, batch in enumerate(self.train_loader_x):
            self._share = batch["share"]
            figures = self.forward_backward(batch)
            totals = {name: totals.get(name, 0) + value for name, value in figures.items()}
            if step % self.cfg.TRAIN.PRINT_FREQ == 0:
                self._bar.set_postfix(figures, refresh=False)
            self._bar.update()
        return {name: total / len(self.train_loader_x) for name, total in totals.items()} | {
            "lr": lr
        }

    def _diverged(self) -> CliptuneError:
        return CliptuneError(
            f"The loss is not finite in epoch {self.epoch + 1}. Lower OPTIM.LR, or set the "
            "trainer's PREC to fp32, and start again with --overwrite."
        )

    def _save_shots(self, folder: Path) -> None:
        paths = [provenance.relative_path(self.dataset, item) for item in self.train_loader_x.items]
        shots = {"format": SHOTS_FORMAT, "train": paths}
        write_atomically(folder / SHOTS_FILE, json.dumps(shots, indent=1) + "\n")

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
        checkpoint = read_checkpoint(find_checkpoint(directory, epoch, self.model_name))
        self.load_weights(checkpoint)
        if checkpoint.path.resolve() == self._final_checkpoint.resolve():
            self._trained_here = True
        else:
            self.started_from = [checkpoint]

    @property
    def _checkpoints(self) -> Path:
        return Path(self.cfg.OUTPUT_DIR).expanduser() / self.model_name

    @property
    def _final_checkpoint(self) -> Path:
        best = self.cfg.TEST.FINAL_MODEL == "best_val"
        return self._checkpoints / (BEST_FILE if best else epoch_file(self.max_epoch))

    def _save_epoch(self, folder: Path) -> None:
        accuracy = self.measure(folder, "val") if self.cfg.TEST.FINAL_MODEL == "best_val" else None

        def save() -> None:
            best = self._checkpoints / BEST_FILE
            if accuracy is not None and (
                not best.exists() or accuracy > (read_checkpoint(best).val_result or 0)
            ):
                write_checkpoint(self.checkpoint(best, accuracy))
            name = epoch_file(self.epoch + 1)
            write_checkpoint(self.checkpoint(self._checkpoints / name, accuracy))
            write_atomically(self._checkpoints / "checkpoint", f"{name}\n")  # Dassl's pointer.
            # Every epoch is saved, for resuming, but only those asked for are kept.
            keep_every = self.cfg.TRAIN.CHECKPOINT_FREQ
            for earlier in saved_epochs(self._checkpoints)[:-1]:
                if keep_every <= 0 or earlier % keep_every:
                    (self._checkpoints / epoch_file(earlier)).unlink()

        ranks.on_first(save)

    def _resume(self, folder: Path) -> int:
        """Load the last epoch of this folder, else of RESUME. Returns the next epoch."""
        places = [folder, *([Path(self.cfg.RESUME).expanduser()] if self.cfg.RESUME else [])]
        for place in places:
            if epochs := saved_epochs(place / self.model_name):
                break
        else:
            return 0
        checkpoint = read_checkpoint(place / self.model_name / epoch_file(epochs[-1]))
        if place != folder and epochs[-1] >= self.max_epoch:
            raise checkpoint.misfit(f"it has done {epochs[-1]} epochs. Raise OPTIM.MAX_EPOCH.")
        self.load_weights(checkpoint)
        if checkpoint.optimizer:
            groups = self.optim.state_dict()["param_groups"]
            self.optim.load_state_dict(
                {"state": checkpoint.optimizer["state"], "param_groups": groups}
            )
        if epochs[-1] < self.max_epoch:
            logger.info("Resuming after epoch %d, from %s.", epochs[-1], checkpoint.path)
        return epochs[-1]

    # Testing

    def test(self, split: str | None = None) -> float:
        if not (self._trained_here or self.started_from):
            raise CliptuneError(
                f"{type(self).__name__} has not been trained. Give --model-dir a finished run, "
                "or leave out --eval-only."
            )
        return super().test(split)

    def own_checkpoints(self) -> list[Path]:
        return [self._final_checkpoint] if self._trained_here else []

    def identity(self) -> dict[str, Any]:
        trained_on = None
        if self._trained_here:
            trained_on = provenance.images_digest(self.dataset, self.dataset.train_x)
        return super().identity() | {"the digest of the training images": trained_on}

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        shots, epochs = self.cfg.DATASET.NUM_SHOTS, self.max_epoch
        if not self._trained_here:
            shots, epochs = self.started_from[0].about.get("shots"), self.started_from[0].epoch
        return super().describe(skipped) | {"shots": shots, "epochs": epochs}


@contextmanager
def _scalar_writer(folder: Path) -> Iterator[Callable[[dict[str, float], int], None]]:
    """Writes an epoch's figures for TensorBoard, where that is installed."""
    if not ranks.is_first() or importlib.util.find_spec("tensorboard") is None:
        yield lambda figures, epoch: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / TENSORBOARD_FOLDER)) as writer:

        def write(figures: dict[str, float], epoch: int) -> None:
            for name, value in figures.items():
                writer.add_scalar(f"train/{name}", value, epoch)

        yield write
