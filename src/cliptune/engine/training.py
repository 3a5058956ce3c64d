"""Training in a run folder: every epoch is saved, and a stopped run goes on from the last."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cliptune.errors import CliptuneError
from cliptune.files import write_atomically

from . import ranks
from .epoch_store import EpochStore
from .evaluation import relative_path
from .run import open_run
from .run_folder import SHOTS_FILE, TENSORBOARD_FOLDER
from .scalars import scalar_writer

if TYPE_CHECKING:
    from .few_shot import FewShotTrainer

logger = logging.getLogger(__name__)

SHOTS_FORMAT = 1


def train_and_test(trainer: "FewShotTrainer") -> None:
    cfg, store = trainer.cfg, _store(trainer, trainer.cfg.OUTPUT_DIR)
    with open_run(trainer, [_store(trainer, cfg.RESUME).best] if cfg.RESUME else []) as run:
        ranks.on_first(lambda: _save_shots(trainer, run.folder))
        with scalar_writer(run.folder / TENSORBOARD_FOLDER) as write_scalars:
            for figures in trainer.epochs(first=_resume(trainer, store)):
                write_scalars(figures, trainer.epoch + 1)
                accuracy = run.measure("val") if cfg.TEST.FINAL_MODEL == "best_val" else None
                checkpoint = trainer.checkpoint(store.path(trainer.epoch + 1), accuracy)
                ranks.on_first(partial(store.save, checkpoint))
        trainer.load_model(final_checkpoint(trainer))
        if not cfg.TEST.NO_TEST:
            run.finish()


def final_checkpoint(trainer: "FewShotTrainer") -> Path:
    """The one that the trainer's own run tests."""
    cfg, store = trainer.cfg, _store(trainer, trainer.cfg.OUTPUT_DIR)
    return store.best if cfg.TEST.FINAL_MODEL == "best_val" else store.path(cfg.OPTIM.MAX_EPOCH)


def _store(trainer: "FewShotTrainer", run_folder: str) -> EpochStore:
    folder = Path(run_folder).expanduser() / trainer.model_name
    return EpochStore(folder, trainer.cfg.TRAIN.CHECKPOINT_FREQ)


def _save_shots(trainer: "FewShotTrainer", folder: Path) -> None:
    paths = [relative_path(trainer.dataset, item) for item in trainer.train_loader_x.items]
    shots = {"format": SHOTS_FORMAT, "train": paths}
    write_atomically(folder / SHOTS_FILE, json.dumps(shots, indent=1) + "\n")


def _resume(trainer: "FewShotTrainer", own: EpochStore) -> int:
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
    if checkpoint.optimizer:
        state = {"state": checkpoint.optimizer["state"]}
        trainer.optim.load_state_dict(trainer.optim.state_dict() | state)
    logger.info("Going on from %s.", checkpoint.path)
    return checkpoint.epoch or 0
