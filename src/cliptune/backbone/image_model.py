"""A frozen network that takes images, with the preprocessing it was trained on."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cliptune.errors import CliptuneError

from .fingerprint import model_digest, printed_digests
from .int8 import in_int8
from .precision import Precision, gpu_graph_bytes, to_device
from .preprocessing import Preprocess

# On a CPU, small chunks stay in the processor's cache. On a GPU, the chunk only bounds memory.
# The figures are for images of 224 by 224.
CPU_CHUNK, INT8_CHUNK, GPU_CHUNK, GRADIENT_CHUNK = 8, 4, 256, 8
# What the backward pass keeps of an image grows with the model, and is large in any ResNet.
GRAPH_BYTES_PER_WEIGHT, MIN_GRAPH_BYTES = 2, 170e6

# It gets each block's index from 0 and its input [N, tokens, W]; last, one index on, the tower's
# output before pooling. What it returns, if anything, takes that tensor's place.
Observer = Callable[[int, Tensor], Tensor | None]


class ImageModel:
    """Takes over `model`: moves it to the device, freezes it and puts it in evaluation mode."""

    def __init__(
        self, name: str, model: nn.Module, preprocess: Preprocess, precision: Precision
    ) -> None:
        self.name = name
        self.pinned_name = name  # NAME@COMMIT for a model from the Hub, which its loader sets.
        self.preprocess = preprocess
        self.precision = precision
        self.device = torch.device(precision.device)
        self.model: Any = model.to(self.device, torch.float32).eval().requires_grad_(False)
        self._mean = torch.tensor(preprocess.mean, device=self.device).view(3, 1, 1)
        self._std = torch.tensor(preprocess.std, device=self.device).view(3, 1, 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, on {self.device} in {self.precision.name})"

    def normalize(self, pixels: Tensor) -> Tensor:
        """[..., 3, H, W] from 0 to 255, on any device -> the network's input."""
        return (to_device(pixels, self.device) / 255).sub_(self._mean).div_(self._std)

    def encode_images(
        self, images: Tensor, prompts: Tensor | None = None, observe: Observer | None = None
    ) -> Tensor:
        """Normalised images [N, 3, H, W] -> [N, D] in fp32, not of unit length.

        `prompts` is [1 or N, depth, K, W']. `observe` sees each block's input for all N at once.
        """
        if torch.compiler.is_compiling():  # Chunks would fix the size of the batch.
            return self.encode_together(images, prompts, observe)
        learning = [*self.image_parameters(), *([] if prompts is None else [prompts])]
        needs_graph = torch.is_grad_enabled() and any(one.requires_grad for one in learning)
        size = self.chunk_size(images, needs_graph)
        if observe or len(images) <= size:
            return self.encode_together(images, prompts, observe)

        def encode(chunk: slice) -> Tensor:
            own = prompts if prompts is None or len(prompts) == 1 else prompts[chunk]
            if needs_graph:  # Recomputing in the backward pass keeps memory flat in N.
                return checkpoint(self.encode_together, images[chunk], own, use_reentrant=False)
            return self.encode_together(images[chunk], own)

        return torch.cat([encode(slice(at, at + size)) for at in range(0, len(images), size)])

    def chunk_size(self, images: Tensor, needs_graph: bool = False) -> int:
        return max(1, int(self._chunk_size(needs_graph) * 224**2 / images[0, 0].numel()))

    def _chunk_size(self, needs_graph: bool) -> float:
        if not needs_graph:
            on_cpu = INT8_CHUNK if self.precision.name == "int8" else CPU_CHUNK
            return on_cpu if self.precision.on_cpu else GPU_CHUNK
        if self.device.type != "cuda":
            return GRADIENT_CHUNK
        weights = sum(weight.numel() for weight in self.image_parameters())
        return gpu_graph_bytes(self.device) / max(GRAPH_BYTES_PER_WEIGHT * weights, MIN_GRAPH_BYTES)

    def encode_pixels(self, pixels: Sequence[Tensor]) -> Tensor:
        """`encode_images` of N pictures [3, H, W] from 0 to 255."""
        return self.encode_images(self.normalize(torch.stack(list(pixels))))

    def encode_together(
        self, images: Tensor, prompts: Tensor | None = None, observe: Observer | None = None
    ) -> Tensor:
        """`encode_images` as a single batch."""
        with self.precision.autocast(), in_int8(self.precision.name == "int8"):
            return self._forward(images, prompts, observe).float()

    def _forward(self, images: Tensor, prompts: Tensor | None, observe: Observer | None) -> Tensor:
        if prompts is not None or observe:
            raise CliptuneError(f"{self.name} takes no image prompts. Choose a CLIP with a ViT.")
        return self.model(images)

    def image_parameters(self) -> list[nn.Parameter]:
        return list(self.model.parameters())

    def in_precision(self, precision: Precision) -> Self:
        """With the very same weights, which are in fp32 in any case, on the same device."""
        twin = self if precision == self.precision else copy.copy(self)
        twin.precision = precision
        return twin

    def scratch_copy(self) -> Self:
        """A copy whose weights may be tuned without touching these."""
        return copy.deepcopy(self)

    def restore_from(self, original: Self) -> None:
        self.model.load_state_dict(original.model.state_dict())

    @property
    def image_weights_sum(self) -> float:
        """Tells a tuned tower from its original. Saved classifiers store it."""
        return sum(
            float(one.detach().cpu().abs().sum(dtype=torch.float64))
            for one in self.image_parameters()
        )

    @property
    def preprocessing_record(self) -> dict[str, Any]:
        """Plain values that no library's upgrade changes, for a stored file to check against."""
        return self.preprocess.record()

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the architecture, the weights and the preprocessing."""
        return model_digest(self.model, self.preprocess)

    def has_fingerprint(self, stored: str) -> bool:
        """Whether this release or an earlier one gave it that digest, or one that begins so."""
        digests = chain([self.fingerprint], printed_digests(self.model, self.preprocess))
        return bool(stored) and any(digest.startswith(stored) for digest in digests)
