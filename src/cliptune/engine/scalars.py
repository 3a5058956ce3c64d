"""Training curves for TensorBoard, where that is installed."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import ranks

Figures = dict[str, float]


@contextmanager
def scalar_writer(folder: Path) -> Iterator[Callable[[Figures, int], None]]:
    """Gives a function that takes an epoch's figures and its number."""
    if not ranks.is_first() or importlib.util.find_spec("tensorboard") is None:
        yield lambda figures, epoch: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:

        def write(figures: Figures, epoch: int) -> None:
            for name, value in figures.items():
                writer.add_scalar(f"train/{name}", value, epoch)

        yield write
