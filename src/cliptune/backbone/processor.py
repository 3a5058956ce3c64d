"""What this computer's processor is, and which number format and library are fastest on it."""

import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch


def processor_name() -> str:
    with suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or platform.machine()


def fastest_precision(device: torch.device) -> str:
    """By the hardware and not by a timing, so that a run has the same answers every time."""
    if device.type == "cuda":
        return "fp16"
    if device.type != "cpu" or not torch.cpu._is_avx512_bf16_supported():
        return "fp32"
    # Without its matrix unit, an Intel processor's bf16 instructions are slower than fp32.
    is_slow = "Intel" in processor_name() and not torch.cpu._is_amx_tile_supported()
    return "fp32" if is_slow else "bf16"


@cache
def prefers_onednn() -> bool:
    """Whether it has AVX-512 that MKL, being Intel's, leaves unused."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and torch.backends.mkldnn.is_available() and "Intel" not in processor_name()
