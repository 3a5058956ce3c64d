"""The base of the methods that train on labelled images."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor, nn

from cliptune.data import Datum
from cliptune.engine.config.settings import Settings
from cliptune.engine.evaluation import results
from cliptune.engine.run import identity
from cliptune.engine.run.folder import open_run
from cliptune.engine.run.test_images import signatures
from cliptune.engine.training import in_folder, loop
from cliptune.engine.training.batches import (
    TrainingBatches,
    check_readable,
    check_transforms,
    readable_items,
)
from cliptune.engine.training.optimization import build_optimizer
from cliptune.engine.training.scalars import Metrics
from cliptune.engine.training.step import Gradients, Stepper
from cliptune.errors import CliptuneError
from cliptune.features.encoders import ImageEncoder
from cliptune.prompts import Checkpoint, LearnedModel, open_checkpoint
from cliptune.prompts.checkpoints import first_token

from .trainer import Trainer

PUBLISHED_SHOTS = 16


class FewShotTrainer(Trainer):
    """Call `register_model` in `build_model`, and write `forward_backward`.

    A `LearnedModel` classifies by itself. Any other `self.model` is called on the images, as in
    Dassl, unless the method writes `classify_features` or `model_inference`.
    """

    trains = True
    optim: Any = None
    sched: Any = None
    epoch = batch_idx = num_batches = 0
    _trained_here = False

    # What a method writes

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

    def forward_backward(self, batch: dict[str, Any]) -> Metrics:
        """One step on batch["img"] [B, 3, H, W] and batch["label"] [B]. Returns metrics to log."""
        raise NotImplementedError

    def classify_features(self, features: Tensor) -> Tensor:
        return cast(LearnedModel, self.learned).classify(features[:, None])[:, 0]

    def learned_encoder(self) -> ImageEncoder | None:
        return self.learned.learned_encoder() if isinstance(self.learned, LearnedModel) else None

    def model_inference(self, images: Tensor) -> Tensor:
        return super().model_inference(images) if self._takes_features else self.model(images)

    @property
    def _takes_features(self) -> bool:
        return isinstance(self.model, LearnedModel) or super()._takes_features

    def before_train(self) -> None:
        """It runs again when a run resumes, before the weights are restored."""

    def before_epoch(self) -> None:
        """`self.epoch` counts from 0."""

    def run_epoch(self) -> Metrics:
        return loop.run_batches(self)

    def after_epoch(self) -> None:
        """The epoch is saved after this."""

    def after_train(self) -> None:
        """The last epoch is saved and tested after this, so it may still change the weights."""

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """Put a checkpoint's weights into the model, or say why they do not fit."""
        checkpoint.check_backbone(self.clip)
        checkpoint.load_into(self.learned)

    def checkpoint_metadata(self) -> dict[str, Any]:
        """What a checkpoint says about itself."""
        return {
            "trainer": type(self).__name__,
            "backbone": self.clip.name,
            "first_token": first_token(self.clip),
            "dataset": self.dataset.name,
            "official_data": self.dataset.official,
            "classnames": self.dataset.classnames,
            "labels": self.dataset.shown_labels,
            "names": self.dataset.wordings,
            "shots": self.cfg.DATASET.NUM_SHOTS,
            "max_epoch": self.cfg.OPTIM.MAX_EPOCH,
            "trained_on": self._signatures,
        }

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
            raise loop.diverged(self.epoch)
        self.apply_gradients(gradients)
        return whole_loss

    def gradients(self, loss: Tensor, retain_graph: bool = False) -> Gradients:
        """Each parameter's gradient of the whole batch's loss: the same on every process."""
        return self.stepper.gradients(self.optim, loss, retain_graph)

    def apply_gradients(self, gradients: Mapping[Tensor, Tensor]) -> None:
        self.stepper.apply(self.optim, gradients)

    @cached_property
    def train_loader_x(self) -> TrainingBatches:
        items = self.readable(self.dataset.train_x)
        if not items:
            raise CliptuneError(f"No training image could be read. Check {self.dataset.root}.")
        return TrainingBatches(self.cfg, self.dataset, items, self.image_model)

    def readable(self, items: list[Datum]) -> list[Datum]:
        """With SKIP_UNREADABLE, the items whose image opens. Otherwise a bad one stops the run."""
        return readable_items(self, items)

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

    # The front door

    def train(self) -> None:
        self._trained_here = True
        with open_run(self, in_folder.resumed_from(self)) as folder:
            if not in_folder.has_begun(self):
                check_readable(self)
            in_folder.train(self, folder, partial(results.measure, self, self.score, folder, "val"))
            if not self.cfg.TEST.NO_TEST:
                results.finish(self, self.score, folder)

    def fit(self) -> None:
        """The epochs alone, with no run folder."""
        self.before_train()
        for _ in self.epochs():
            pass

    def epochs(self, first: int = 0) -> Iterator[Metrics]:
        """Trains, and pauses after each epoch with its metrics."""
        return loop.run_epochs(self, first)

    def checkpoint(self, path: Path, val_result: float | None = None) -> Checkpoint:
        """The model as it is now, ready to be written to `path`."""
        return in_folder.snapshot(self, path, val_result, self.checkpoint_metadata())

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if directory:
            checkpoint = open_checkpoint(directory, epoch)
            self.load_weights(checkpoint)
            self._note_start(checkpoint)

    def _note_start(self, checkpoint: Checkpoint) -> None:
        if checkpoint.path.resolve() == in_folder.final_checkpoint(self).resolve():
            self._trained_here = True
        else:
            self.started_from = [checkpoint]

    def __init_subclass__(cls) -> None:
        """A trainer in CoOp's style loads its own weights. The run still has to know of them."""
        if not (load := vars(cls).get("load_model")):
            return

        def load_model(self: FewShotTrainer, directory: Any, *epoch: Any, **named: Any) -> None:
            load(self, directory, *epoch, **named)
            if directory and not (self._trained_here or self.started_from):
                self._note_start(open_checkpoint(directory, *epoch, **named))

        cls.load_model = load_model  # type: ignore[method-assign]

    def test(self, split: str | None = None) -> float:
        if not (self._trained_here or self.started_from):
            raise CliptuneError(
                f"{type(self).__name__} has not been trained. Give --model-dir a finished run, "
                "or leave out --eval-only."
            )
        return super().test(split)

    def own_checkpoints(self) -> list[Path]:
        return [in_folder.final_checkpoint(self)] if self._trained_here else []

    def identity(self) -> dict[str, Any]:
        trained_on = None
        if self._trained_here:
            trained_on = identity.images_digest(self.dataset, self.dataset.train_x)
        return super().identity() | {identity.TRAINING_IMAGES: trained_on}

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        training = {"shots": self.cfg.DATASET.NUM_SHOTS, "epochs": self.cfg.OPTIM.MAX_EPOCH}
        if not self._trained_here:
            (loaded,) = self.started_from
            training = {"shots": loaded.metadata.get("shots"), "epochs": loaded.epoch}
        return super().describe(skipped) | training

    @cached_property
    def _signatures(self) -> list[str]:
        return signatures(self.dataset, self.train_loader_x.items)
