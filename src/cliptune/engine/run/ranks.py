"""Several processes, as torchrun starts them. With one process everything here is trivial."""

import atexit
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cliptune.errors import CliptuneError

from .failures import stopping_together

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A fast machine waits at the end of an evaluation for the slowest one.
LONGEST_WAIT = timedelta(days=1)

_joined = False
_store: dist.Store | None = None  # None where the host program made the group.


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
def process_group(device: torch.device) -> Iterator[None]:
    """Work with the other processes. Outside this, each is alone, whatever its host does."""
    global _joined, _store
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        store, own, size = next(dist.rendezvous("env://", timeout=LONGEST_WAIT))
        # torchrun's store outlives a restart, and with it the last attempt's keys.
        _store = dist.PrefixStore(f"cliptune{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, None, LONGEST_WAIT, size, own, _store)
        atexit.register(dist.destroy_process_group)
    _joined = dist.is_initialized()
    try:
        with stopping_together(_store, rank(), world_size()) if _store else nullcontext():
            yield
    except BaseException:
        atexit.unregister(dist.destroy_process_group)  # NCCL's would wait for the others.
        raise
    finally:
        _joined = False


def world_size() -> int:
    return dist.get_world_size() if _joined else 1


def rank() -> int:
    return dist.get_rank() if _joined else 0


def shard(items: Sequence[T]) -> Sequence[T]:
    """This process's stretch of `items`. Together they cover each exactly once."""
    start, stop = (len(items) * number // world_size() for number in (rank(), rank() + 1))
    return items[start:stop]


def all_gather(value: T) -> list[T]:
    """Every process's value, on every process."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def on_first(work: Callable[[], T]) -> T:
    """Do `work` on the first process only. All get its result, or its error."""
    if world_size() == 1:
        return work()
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = work()
        except CliptuneError as error:
            outcome = error
    outcome = all_gather(outcome)[0]
    if isinstance(outcome, CliptuneError):
        raise outcome
    return outcome


def all_reduce(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the processes."""
    if world_size() > 1:
        for tensor in tensors:
            dist.all_reduce(tensor)
