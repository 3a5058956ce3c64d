"""Training curves for TensorBoard, where that is installed."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cliptune import ranks

Metrics = dict[str, float]


@contextmanager
def scalar_writer(folder: Path) -> Iterator[Callable[[Metrics, int], None]]:
    """Gives a function that takes an epoch's metrics and its number."""
    if ranks.rank() > 0 or importlib.util.find_spec("tensorboard") is None:
        yield lambda metrics, epoch: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:

        def write(metrics: Metrics, epoch: int) -> None:
            for name, value in metrics.items():
                writer.add_scalar(f"train/{name}", value, epoch)

        yield write
