"""Several processes, as torchrun starts them. With one process everything here is trivial."""

import atexit
import itertools
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cliptune.errors import CliptuneError, unknown_name

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A fast machine waits at the end of an evaluation for the slowest one.
MAX_WAIT = timedelta(days=1)
SECONDS_BETWEEN_LOOKS = 0.2
GRACE_SECONDS = 10  # For the others to hear of a failure, and then to stop by themselves.

_stretches = itertools.count()
_joined = False
_store: dist.Store | None = None  # None where the host program made the group.


def own_device(use_cuda: bool = True, asked: str = "auto") -> torch.device:
    """`asked` is cpu, cuda, cuda:N or mps; or auto: CUDA if `use_cuda` and there is one."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", asked):
        raise unknown_name("device", asked, ("auto", "cpu", "cuda", "cuda:0", "mps"))
    if asked == "auto":
        asked = "cuda" if use_cuda and torch.cuda.is_available() else "cpu"
    if asked not in ("cpu", "cuda") and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise CliptuneError(f"Several processes cannot share {asked}. Choose cuda or cpu.")
    if asked.startswith("cuda"):
        return _own_gpu(asked.partition(":")[2])
    if asked == "mps":
        if not torch.backends.mps.is_available():
            raise CliptuneError("PyTorch finds no Apple GPU here. Choose the device auto or cpu.")
        logger.warning("Using Apple's MPS, which is untested.")
    return torch.device(asked)


def _own_gpu(number: str) -> torch.device:
    if not torch.cuda.is_available():
        raise CliptuneError("PyTorch finds no CUDA GPU here. Choose the device auto or cpu.")
    count = torch.cuda.device_count()
    index = int(number or os.environ.get("LOCAL_RANK") or torch.cuda.current_device())
    if index < count:
        return torch.device("cuda", index)
    if number:
        raise CliptuneError(f"There is no cuda:{index}. The last GPU here is cuda:{count - 1}.")
    raise CliptuneError(
        f"There are more processes than the {count} GPUs. Lower --nproc-per-node, or choose the "
        "device cpu."
    )


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Work with the other processes. Outside this, each is alone, whatever its host does."""
    global _joined, _store
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        store, own, size = next(dist.rendezvous("env://", timeout=MAX_WAIT))
        # torchrun's store outlives a restart, and with it the last attempt's keys.
        _store = dist.PrefixStore(f"cliptune{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, None, MAX_WAIT, size, own, _store)
        atexit.register(dist.destroy_process_group)
    _joined = dist.is_initialized()
    try:
        with _stopping_together(_store) if _store else nullcontext():
            yield
    except BaseException:
        atexit.unregister(dist.destroy_process_group)  # NCCL's would wait for the others.
        raise
    finally:
        _joined = False


@contextmanager
def _stopping_together(store: dist.Store) -> Iterator[None]:
    """When one process fails, the others stop and say why. NCCL would leave them waiting."""
    store = dist.PrefixStore(f"failure{next(_stretches)}", store)
    left, heard = threading.Event(), []

    def watch() -> None:
        with suppress(dist.DistError):  # The store's process has ended.
            while not store.check(["cause"]):
                if left.wait(SECONDS_BETWEEN_LOOKS):
                    return
            heard.append(store.get("cause").decode())
            store.add("heard", 1)
        if heard and not left.wait(GRACE_SECONDS):
            print(f"error: {heard[0]}", file=sys.stderr, flush=True)
            os._exit(1)  # Nothing else ends a wait inside a collective.

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception as error:
        if heard and isinstance(error, RuntimeError):  # Gloo's, for the connection that closed.
            raise CliptuneError(heard[0]) from None
        with suppress(dist.DistError):
            cause = f"Process {rank()} failed, so all stop. {type(error).__name__}: {error}"
            store.compare_set("cause", "", cause.encode(errors="backslashreplace").decode())
            deadline = time.monotonic() + GRACE_SECONDS / 2
            while store.add("heard", 0) < world_size() and time.monotonic() < deadline:
                time.sleep(SECONDS_BETWEEN_LOOKS)
        raise
    finally:
        left.set()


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
