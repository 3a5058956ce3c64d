"""What a training run keeps of its epochs: checkpoints, and curves if TensorBoard is there."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cliptune import ranks
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically
from cliptune.prompts.checkpoints import (
    BEST_FILE,
    Checkpoint,
    epoch_file,
    read_checkpoint,
    saved_epochs,
    write_checkpoint,
)

from .epochs import Metrics


class EpochStore:
    """Every epoch is saved, for resuming. Of the earlier ones, every `keep_every`-th stays."""

    def __init__(self, folder: Path, keep_every: int = 0) -> None:
        self._folder = folder
        self._keep_every = keep_every
        self.best = folder / BEST_FILE

    def path(self, epoch: int) -> Path:
        return self._folder / epoch_file(epoch)

    def last(self) -> Checkpoint | None:
        epochs = saved_epochs(self._folder)
        try:
            return read_checkpoint(self.path(epochs[-1])) if epochs else None
        except CliptuneError as error:
            raise CliptuneError(
                f"{error} If you cannot, delete it, and the run goes on from an earlier "
                "epoch's file, or from the start."
            ) from error

    def save(self, checkpoint: Checkpoint) -> None:
        if checkpoint.val_result is not None and (
            not self.best.exists()
            or checkpoint.val_result > (read_checkpoint(self.best).val_result or 0)
        ):
            write_checkpoint(replace(checkpoint, path=self.best))
        write_checkpoint(checkpoint)
        write_atomically(self._folder / "checkpoint", f"{checkpoint.path.name}\n")  # For Dassl.
        for earlier in saved_epochs(self._folder)[:-1]:
            if self._keep_every <= 0 or earlier % self._keep_every:
                self.path(earlier).unlink()


@contextmanager
def scalar_writer(folder: Path) -> Iterator[Callable[[Metrics, int], None]]:
    """Gives a function that takes an epoch's metrics and its number, for TensorBoard's curves."""
    if ranks.rank() > 0 or importlib.util.find_spec("tensorboard") is None:
        yield lambda metrics, epoch: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:

        def write(metrics: Metrics, epoch: int) -> None:
            for name, value in metrics.items():
                writer.add_scalar(f"train/{name}", value, epoch)

        yield write
