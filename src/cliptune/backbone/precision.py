"""Where the encoders run, and in which number format. Prompts and losses always stay in fp32."""

import logging
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from .int8 import weight_steps

logger = logging.getLogger(__name__)

PRECISIONS = ("fp32", "fp16", "amp", "bf16", "int8")
GPU_GRAPH_SHARE = 0.25
_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Precision:
    device: str = "cpu"
    name: str = "fp32"

    @classmethod
    def choose(cls, asked: str, device: torch.device) -> "Precision":
        """Read a PREC option. CoOp's files say fp16 or amp for "whatever is fast on a GPU"."""
        on_cpu = device.type == "cpu"
        name = asked if asked in ("fp32", "bf16") else "fp16" if device.type == "cuda" else "fp32"
        if asked == "int8" and on_cpu and weight_steps():
            return cls("cpu", asked)
        if name == "bf16" and on_cpu and not has_instructions("avx512_bf16"):
            logger.warning("Without AVX-512 bf16 instructions, bf16 may be slower than fp32.")
        if asked != "fp32":
            logger.info("PREC %s: the encoders run in %s on %s.", asked, name, device)
        return cls(str(device), name)

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def approximate(self) -> bool:
        return self.name != "fp32"

    @property
    def loss_scale(self) -> float:
        """Keeps small gradients from rounding to zero in fp16. A power of two, so it is exact."""
        return 1024.0 if self.name == "fp16" else 1.0

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """int8 is for pictures alone, and so is `ImageModel`'s to apply."""
        kind, dtype = torch.device(self.device).type, _DTYPES.get(self.name)
        with self.full_fp32(), torch.autocast(kind, dtype, enabled=bool(dtype)):
            yield

    @contextmanager
    def full_fp32(self) -> Iterator[None]:
        """Left to itself, cuDNN rounds the inputs of an fp32 convolution to TF32's 10 bits."""
        if self.approximate or not self.device.startswith("cuda"):
            yield
            return
        # Once a program has used PyTorch's newer setting, even reading the older one is an error.
        newer = getattr(torch.backends.cudnn, "conv", None)
        owner, name = (newer, "fp32_precision") if newer else (torch.backends.cudnn, "allow_tf32")
        before = getattr(owner, name)
        setattr(owner, name, "ieee" if newer else False)
        try:
            yield
        finally:
            setattr(owner, name, before)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Only CUDA is not waited for. MPS may read the source after it has been freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def gpu_graph_bytes(device: torch.device) -> float:
    """The memory that one tower's pass may keep for its backward pass."""
    return GPU_GRAPH_SHARE * torch.cuda.get_device_properties(device).total_memory


def processor_name() -> str:
    with suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or platform.machine()


def has_instructions(name: str) -> bool:
    """Before its public list, PyTorch had a private call for each set. With neither, say no."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(name))
    return getattr(torch.cpu, f"_is_{name}_supported", lambda: False)()


def fastest_precision(device: torch.device) -> str:
    """By the hardware and not by a timing, so that a run has the same answers every time."""
    if device.type == "cuda":
        return "fp16"
    if device.type != "cpu" or not has_instructions("avx512_bf16"):
        return "fp32"
    # Without its matrix unit, an Intel processor's bf16 instructions are slower than fp32.
    is_slow = "Intel" in processor_name() and not has_instructions("amx_tile")
    return "fp32" if is_slow else "bf16"
