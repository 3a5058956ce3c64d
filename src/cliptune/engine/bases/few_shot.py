"""The base of the methods that train on labelled images."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from torch import Tensor

from cliptune import ranks
from cliptune.data import UnreadableImage
from cliptune.engine.config.settings import Settings
from cliptune.engine.evaluation import results
from cliptune.engine.run import identity
from cliptune.engine.run.dataset_source import signatures
from cliptune.engine.run.folder import SHOTS_FILE, TENSORBOARD_FOLDER, open_run
from cliptune.engine.training.batches import check_readable
from cliptune.engine.training.epoch_store import EpochStore, scalar_writer
from cliptune.engine.training.epochs import Diverged, EpochLoop
from cliptune.errors import CliptuneError
from cliptune.features.encoders import ImageEncoder
from cliptune.files import write_atomically
from cliptune.prompts import Checkpoint, LearnedModel, open_checkpoint
from cliptune.prompts.checkpoints import checkpoint_files, first_token

from .trainer import Trainer

logger = logging.getLogger(__name__)

SHOTS_FORMAT = 1
PUBLISHED_SHOTS = 16


class FewShotTrainer(Trainer, EpochLoop):
    """Call `register_model` in `build_model`, and write `forward_backward`: see `EpochLoop`.

    A `LearnedModel` classifies by itself. Any other `self.model` is called on the images, as in
    Dassl, unless the method writes `classify_features` or `model_inference`.
    """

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

    def classify_features(self, features: Tensor) -> Tensor:
        return cast(LearnedModel, self.learned).classify(features[:, None])[:, 0]

    def learned_encoder(self) -> ImageEncoder | None:
        return self.learned.learned_encoder() if isinstance(self.learned, LearnedModel) else None

    def model_inference(self, images: Tensor) -> Tensor:
        return super().model_inference(images) if self._takes_features else self.model(images)

    @property
    def _takes_features(self) -> bool:
        return isinstance(self.model, LearnedModel) or super()._takes_features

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
            "scale": self.dataset.scale.state(),
            "official_data": self.dataset.official,
            "classnames": self.dataset.classnames,
            "labels": self.dataset.shown_labels,
            "names": self.dataset.wordings,
            "shots": self.cfg.DATASET.NUM_SHOTS,
            "max_epoch": self.cfg.OPTIM.MAX_EPOCH,
            "trained_on": self._signatures,
        }

    # The front door

    def train(self) -> None:
        """Every epoch is saved in the run folder, and a stopped run goes on from the last."""
        self._trained_here, resume = True, self.cfg.RESUME
        with open_run(self, [self._epoch_store(resume).best] if resume else []) as folder:
            if not checkpoint_files(self._final_checkpoint.parent):
                check_readable(self)
            with self._advising_how_to_go_on():
                self._train_in(folder)
            self.load_weights(open_checkpoint(self._final_checkpoint))
            if not self.cfg.TEST.NO_TEST:
                results.finish(self, self.score, folder)

    @contextmanager
    def _advising_how_to_go_on(self) -> Iterator[None]:
        """Other pictures or another rate make it another run, which this folder would refuse."""
        try:
            yield
        except Diverged as error:
            raise CliptuneError(f"{error} Then start again with --overwrite.") from error
        except UnreadableImage as error:
            skipping = "" if self.cfg.DATASET.SKIP_UNREADABLE else " DATASET.SKIP_UNREADABLE True"
            raise CliptuneError(
                f"{error} Training had begun on it. Put it back as it was, and the same command "
                "goes on from the last finished epoch. To start again, with it changed or "
                f"without it, add: --overwrite{skipping}"
            ) from error

    def _train_in(self, folder: Path) -> None:
        store, validates = self._epoch_store(folder), self.cfg.TEST.FINAL_MODEL == "best_val"
        ranks.on_first(partial(self._save_shots, folder))
        with self.seeded():
            self.before_train()
        with scalar_writer(folder / TENSORBOARD_FOLDER) as write_scalars:
            for metrics in self.epochs(first=self._resume(store)):
                write_scalars(metrics, self.epoch + 1)
                accuracy = results.measure(self, self.score, folder, "val") if validates else None
                checkpoint = self.checkpoint(store.path(self.epoch + 1), accuracy)
                ranks.on_first(partial(store.save, checkpoint))

    def _epoch_store(self, run_folder: str | Path) -> EpochStore:
        folder = Path(run_folder).expanduser() / self.model_name
        return EpochStore(folder, self.cfg.TRAIN.CHECKPOINT_FREQ)

    @property
    def _final_checkpoint(self) -> Path:
        """The one that the trainer's own run tests."""
        cfg, store = self.cfg, self._epoch_store(self.cfg.OUTPUT_DIR)
        return store.best if cfg.TEST.FINAL_MODEL == "best_val" else store.path(cfg.OPTIM.MAX_EPOCH)

    def _save_shots(self, folder: Path) -> None:
        paths = [identity.relative_path(self.dataset, item) for item in self.train_loader_x.items]
        shots = {"format": SHOTS_FORMAT, "train": paths}
        write_atomically(folder / SHOTS_FILE, json.dumps(shots, indent=1) + "\n")

    def _resume(self, own: EpochStore) -> int:
        """Load the last epoch of the run folder, else of RESUME. Returns how many are done."""
        cfg, checkpoint = self.cfg, own.last()
        if checkpoint is None and cfg.RESUME:
            checkpoint = self._epoch_store(cfg.RESUME).last()
            if checkpoint is None or (checkpoint.epoch or 0) >= cfg.OPTIM.MAX_EPOCH:
                raise CliptuneError(
                    f"{cfg.RESUME} has no {self.model_name} checkpoint from before epoch "
                    f"{cfg.OPTIM.MAX_EPOCH} to resume. Check --resume, or raise OPTIM.MAX_EPOCH."
                )
        if checkpoint is None:
            return 0
        self.load_weights(checkpoint)
        if checkpoint.optimizer and self.optim:
            state = {"state": checkpoint.optimizer["state"]}
            self.optim.load_state_dict(self.optim.state_dict() | state)
        if scaler := checkpoint.metadata.get("loss_scaler"):
            self.stepper.scaler.load_state_dict(scaler)
        if self.sched:  # Stepped again, as its state would be a pickled object.
            steps = checkpoint.metadata.get("scheduler_steps", checkpoint.epoch or 0)
            with warnings.catch_warnings(action="ignore"):  # That the optimiser has not stepped.
                for _ in range(steps - self.sched.last_epoch):
                    self.sched.step()
        logger.info("Going on from %s.", checkpoint.path)
        return checkpoint.epoch or 0

    def checkpoint(self, path: Path, val_result: float | None = None) -> Checkpoint:
        """The model as it is now, ready to be written to `path`."""
        weights = {key: value.detach().clone() for key, value in self.learned.state_dict().items()}
        optimizer = self.optim and self.optim.state_dict()
        metadata = self.checkpoint_metadata() | {
            "loss_scaler": self.stepper.scaler.state_dict(),
            "scheduler_steps": self.sched.last_epoch if self.sched else 0,
        }
        return Checkpoint(path, weights, self.epoch + 1, optimizer, val_result, metadata)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if directory:
            checkpoint = open_checkpoint(directory, epoch)
            self.load_weights(checkpoint)
            self._note_start(checkpoint)

    def _note_start(self, checkpoint: Checkpoint) -> None:
        if checkpoint.path.resolve() == self._final_checkpoint.resolve():
            self._trained_here = True
        else:
            self.started_from = [checkpoint]

    def __init_subclass__(cls) -> None:
        """A trainer in CoOp's style loads its own weights. The run still has to know of them."""
        if cls.__module__.startswith("cliptune.engine.") or not (
            load := vars(cls).get("load_model")
        ):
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
        return [self._final_checkpoint] if self._trained_here else []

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
