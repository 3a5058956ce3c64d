"""The most memory that this process holds, on the GPU if it uses one."""

import ctypes
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import torch


def release_freed_memory() -> None:
    """Building a graph leaves holes between its tensors, half as large again, which glibc keeps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def restart_peak() -> None:
    """On a GPU and on Linux. Elsewhere the peak stays that of the whole process."""
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    release_freed_memory()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_gigabytes() -> float | None:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    with suppress(OSError, IndexError):  # Linux, though not in every sandbox.
        return (
            int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-6
        )
    if sys.platform == "darwin":
        import resource  # Windows has no such module.

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return None
