"""What the fast path is measured against. All of it runs through open_clip's own code."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.prompts.encoder import PlainEncoder
from cliptune.prompts.layout import Prompt

from .timing import seconds

CPU_CHUNKS, GPU_CHUNKS = (2, 4, 8, 16), (16, 32, 64)
CLASSES_AT_ONCE = 100


class BareImageEncoder:
    """`encode_image` on images that are ready in memory, at the chunk size that is quickest."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        sizes = CPU_CHUNKS if clip.precision.on_cpu else GPU_CHUNKS
        self._images = torch.randn(65, 3, *clip.preprocess.size, device=clip.device)
        self._run(1, 1)
        self._chunk = min(sizes, key=lambda size: seconds(lambda: self._run(sizes[-1], size)))

    def __call__(self, count: int) -> None:
        self._run(count, self._chunk)

    @torch.no_grad()
    def _run(self, count: int, chunk: int) -> None:
        with self._clip.precision.autocast():
            for images in self._images[:count].split(chunk):
                self._clip.model.encode_image(images)


class PlainText:
    """The original's text passes: every class at the full context length.

    At 1,000 classes their graph takes about 40 GB, so the classes go through in groups. Each
    group is sent a stand-in gradient, which costs what the real one would and saves the extra
    forward pass that chunking the real loss would need.
    """

    def __init__(self, clip: Clip, prompts: Sequence[Prompt], vectors: Tensor) -> None:
        starts = range(0, len(prompts), CLASSES_AT_ONCE)
        self._groups = [PlainEncoder(clip, prompts[at : at + CLASSES_AT_ONCE]) for at in starts]
        self._vectors = vectors.detach().clone().requires_grad_()

    @torch.no_grad()
    def forward(self) -> None:
        for encode in self._groups:
            encode(self._vectors)

    def forward_backward(self) -> None:
        for encode in self._groups:
            encode(self._vectors).sum().backward()
