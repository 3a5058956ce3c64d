"""Training in a run folder: every epoch is saved, and a stopped run goes on from the last."""

import json
import logging
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cliptune import ranks
from cliptune.engine.run.folder import SHOTS_FILE, TENSORBOARD_FOLDER
from cliptune.engine.run.identity import relative_path
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically
from cliptune.prompts import Checkpoint, open_checkpoint
from cliptune.prompts.checkpoints import checkpoint_files

from .epoch_store import EpochStore
from .loop import Trainable
from .scalars import scalar_writer

logger = logging.getLogger(__name__)

SHOTS_FORMAT = 1


def train(trainer: Trainable, folder: Path, validate: Callable[[], float]) -> None:
    """Leaves the trainer with the weights that are to be tested."""
    store = _store(trainer, trainer.cfg.OUTPUT_DIR)
    ranks.on_first(lambda: _save_shots(trainer, folder))
    with trainer.seeded():
        trainer.before_train()
    with scalar_writer(folder / TENSORBOARD_FOLDER) as write_scalars:
        for metrics in trainer.epochs(first=_resume(trainer, store)):
            write_scalars(metrics, trainer.epoch + 1)
            accuracy = validate() if trainer.cfg.TEST.FINAL_MODEL == "best_val" else None
            checkpoint = trainer.checkpoint(store.path(trainer.epoch + 1), accuracy)
            ranks.on_first(partial(store.save, checkpoint))
    trainer.load_weights(open_checkpoint(final_checkpoint(trainer)))


def final_checkpoint(trainer: Trainable) -> Path:
    """The one that the trainer's own run tests."""
    cfg, store = trainer.cfg, _store(trainer, trainer.cfg.OUTPUT_DIR)
    return store.best if cfg.TEST.FINAL_MODEL == "best_val" else store.path(cfg.OPTIM.MAX_EPOCH)


def has_begun(trainer: Trainable) -> bool:
    return bool(checkpoint_files(final_checkpoint(trainer).parent))


def resumed_from(trainer: Trainable) -> list[Path]:
    return [_store(trainer, trainer.cfg.RESUME).best] if trainer.cfg.RESUME else []


def _store(trainer: Trainable, run_folder: str) -> EpochStore:
    folder = Path(run_folder).expanduser() / trainer.model_name
    return EpochStore(folder, trainer.cfg.TRAIN.CHECKPOINT_FREQ)


def _save_shots(trainer: Trainable, folder: Path) -> None:
    loader = trainer.train_loader_x
    shots = {
        "format": SHOTS_FORMAT,
        "train": [relative_path(loader.dataset, i) for i in loader.items],
    }
    write_atomically(folder / SHOTS_FILE, json.dumps(shots, indent=1) + "\n")


def snapshot(
    trainer: Trainable, path: Path, val_result: float | None, metadata: dict[str, Any]
) -> Checkpoint:
    weights = {key: value.detach().clone() for key, value in trainer.learned.state_dict().items()}
    optimizer = trainer.optim and trainer.optim.state_dict()
    progress = {
        "loss_scaler": trainer.stepper.scaler.state_dict(),
        "scheduler_steps": trainer.sched.last_epoch if trainer.sched else 0,
    }
    return Checkpoint(path, weights, trainer.epoch + 1, optimizer, val_result, metadata | progress)


def _resume(trainer: Trainable, own: EpochStore) -> int:
    """Load the last epoch of the run folder, else of RESUME. Returns how many are done."""
    cfg, checkpoint = trainer.cfg, own.last()
    if checkpoint is None and cfg.RESUME:
        checkpoint = _store(trainer, cfg.RESUME).last()
        if checkpoint is None or (checkpoint.epoch or 0) >= cfg.OPTIM.MAX_EPOCH:
            raise CliptuneError(
                f"{cfg.RESUME} has no {trainer.model_name} checkpoint from before epoch "
                f"{cfg.OPTIM.MAX_EPOCH} to resume. Check --resume, or raise OPTIM.MAX_EPOCH."
            )
    if checkpoint is None:
        return 0
    trainer.load_weights(checkpoint)
    if checkpoint.optimizer and trainer.optim:
        state = {"state": checkpoint.optimizer["state"]}
        trainer.optim.load_state_dict(trainer.optim.state_dict() | state)
    if scaler := checkpoint.metadata.get("loss_scaler"):
        trainer.stepper.scaler.load_state_dict(scaler)
    if trainer.sched:  # Stepped again, as its state would be a pickled object.
        steps = checkpoint.metadata.get("scheduler_steps", checkpoint.epoch or 0)
        with warnings.catch_warnings(action="ignore"):  # That the optimiser has not stepped yet.
            for _ in range(steps - trainer.sched.last_epoch):
                trainer.sched.step()
    logger.info("Going on from %s.", checkpoint.path)
    return checkpoint.epoch or 0
