"""When one process fails, the others stop too, and say why. NCCL alone would leave them waiting."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from cliptune.errors import CliptuneError

SECONDS_BETWEEN_LOOKS = 0.2
GRACE_SECONDS = 10  # For the others to hear of a failure, and then to stop by themselves.

_stretches = itertools.count()


@contextmanager
def stopping_together(store: dist.Store, rank: int, world_size: int) -> Iterator[None]:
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
            cause = f"Process {rank} failed, so all stop. {type(error).__name__}: {error}"
            store.compare_set("cause", "", cause.encode(errors="backslashreplace").decode())
            deadline = time.monotonic() + GRACE_SECONDS / 2
            while store.add("heard", 0) < world_size and time.monotonic() < deadline:
                time.sleep(SECONDS_BETWEEN_LOOKS)
        raise
    finally:
        left.set()
