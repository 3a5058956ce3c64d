"""Several processes, as torchrun starts them. With one process everything here is trivial."""

import atexit
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cliptune.errors import CliptuneError

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A fast machine waits at the end of an evaluation for the slowest one.
LONGEST_WAIT = timedelta(days=1)

_joined = False


def own_device(use_cuda: bool) -> torch.device:
    if use_cuda and torch.backends.mps.is_available() and "WORLD_SIZE" not in os.environ:
        logger.warning("Using Apple's MPS, which is untested. For the CPU, add: USE_CUDA False")
        return torch.device("mps")
    if not (use_cuda and torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= torch.cuda.device_count():
        raise CliptuneError(
            f"There are more processes than the {torch.cuda.device_count()} GPUs. "
            "Lower --nproc-per-node, or add: USE_CUDA False"
        )
    return torch.device("cuda", index)


@contextmanager
def together(device: torch.device) -> Iterator[None]:
    """Work with the other processes. Outside this, each is alone, whatever its host does."""
    global _joined
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=LONGEST_WAIT)
        atexit.register(dist.destroy_process_group)
    _joined = dist.is_initialized()
    try:
        yield
    finally:
        _joined = False


def count() -> int:
    return dist.get_world_size() if _joined else 1


def is_first() -> bool:
    return _rank() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's stretch of `items`. Together they cover each exactly once."""
    return items[len(items) * _rank() // count() : len(items) * (_rank() + 1) // count()]


def gather(value: T) -> list[T]:
    """Every process's value, on every process."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value)
    return values


def on_first(work: Callable[[], T]) -> T:
    """Do `work` on the first process only. All get its result, or its error."""
    if count() == 1:
        return work()
    outcome: Any = None
    if is_first():
        try:
            outcome = work()
        except CliptuneError as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, CliptuneError):
        raise outcome
    return outcome


def add_up(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the processes."""
    if count() > 1:
        for tensor in tensors:
            dist.all_reduce(tensor)


def _rank() -> int:
    return dist.get_rank() if _joined else 0
