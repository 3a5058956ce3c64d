"""What this computer's processor is, and which number format is fastest on it."""

import platform
import re
from contextlib import suppress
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
