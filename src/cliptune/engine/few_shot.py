"""The base of the methods that train on labelled images."""

import json
import logging
from collections.abc import Callable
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
from cliptune.prompts.checkpoints import Checkpoint, find_checkpoint, first_token, read_checkpoint

from . import provenance, ranks
from .config import Settings
from .epoch_store import EpochStore
from .evaluation import relative_path, with_skipping_advice
from .optimization import build_optimizer, learning_rate
from .prefetch import prefetch
from .run_folder import SHOTS_FILE, TENSORBOARD_FOLDER
from .scalars import Figures, scalar_writer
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
        resume = [self._store(self.cfg.RESUME).best] if self.cfg.RESUME else []
        with self.run_folder(reads=resume) as folder:
            ranks.on_first(lambda: self._save_shots(folder))
            with scalar_writer(folder / TENSORBOARD_FOLDER) as write_scalars:

                def after_epoch(figures: Figures) -> None:
                    write_scalars(figures, self.epoch + 1)
                    self._save_epoch(folder)

                self.fit(self._resume(), after_epoch)
            self.load_model(self._final_checkpoint)
            if not self.cfg.TEST.NO_TEST:
                self.finish(folder)

    def fit(
        self, first_epoch: int = 0, after_epoch: Callable[[Figures], None] | None = None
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
                    try:
                        figures = self.run_epoch()
                    except UnreadableImage as error:
                        raise with_skipping_advice(error) from error
                    self.model.eval()
                if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
                    raise self._diverged()
                summary = " ".join(f"{name} {value:.4g}" for name, value in figures.items())
                logger.info("epoch [%d/%d] %s", epoch + 1, self.max_epoch, summary)
                if after_epoch:
                    after_epoch(figures)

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
        return {name: total / len(self.train_loader_x) for name, total in totals.items()} | {
            "lr": lr
        }

    def _diverged(self) -> CliptuneError:
        return CliptuneError(
            f"The loss is not finite in epoch {self.epoch + 1}. Lower OPTIM.LR, or set the "
            "trainer's PREC to fp32, and start again with --overwrite."
        )

    def _save_shots(self, folder: Path) -> None:
        paths = [relative_path(self.dataset, item) for item in self.train_loader_x.items]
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
            "held_out": provenance.held_out_digest(self.dataset),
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

    def _store(self, folder: str) -> EpochStore:
        place = Path(folder).expanduser() / self.model_name
        return EpochStore(place, self.cfg.TRAIN.CHECKPOINT_FREQ)

    @property
    def _final_checkpoint(self) -> Path:
        store = self._store(self.cfg.OUTPUT_DIR)
        return store.best if self.cfg.TEST.FINAL_MODEL == "best_val" else store.path(self.max_epoch)

    def _save_epoch(self, folder: Path) -> None:
        accuracy = self.measure(folder, "val") if self.cfg.TEST.FINAL_MODEL == "best_val" else None
        store = self._store(self.cfg.OUTPUT_DIR)
        ranks.on_first(lambda: store.save(self.checkpoint(store.path(self.epoch + 1), accuracy)))

    def _resume(self) -> int:
        """Load the last epoch of the run folder, else of RESUME. Returns how many are done."""
        checkpoint = self._store(self.cfg.OUTPUT_DIR).last()
        if checkpoint is None and self.cfg.RESUME:
            checkpoint = self._store(self.cfg.RESUME).last()
            if checkpoint is None or (checkpoint.epoch or 0) >= self.max_epoch:
                raise CliptuneError(
                    f"{self.cfg.RESUME} has no {self.model_name} checkpoint from before epoch "
                    f"{self.max_epoch} to resume. Check --resume, or raise OPTIM.MAX_EPOCH."
                )
        if checkpoint is None:
            return 0
        self.load_weights(checkpoint)
        if checkpoint.optimizer:
            state = {"state": checkpoint.optimizer["state"]}
            self.optim.load_state_dict(self.optim.state_dict() | state)
        logger.info("Going on from %s.", checkpoint.path)
        return checkpoint.epoch or 0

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
        training = {"shots": self.cfg.DATASET.NUM_SHOTS, "epochs": self.max_epoch}
        if not self._trained_here:
            (loaded,) = self.started_from
            training = {"shots": loaded.about.get("shots"), "epochs": loaded.epoch}
        return super().describe(skipped) | training
