"""Chooses the text encoder."""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip

from .layout import Prompt
from .packed import PackedEncoder
from .plain import PlainEncoder

TextEncoder = Callable[[Tensor], Tensor]


def unit(features: Tensor) -> Tensor:
    return F.normalize(features, dim=-1)


def text_encoder(clip: Clip, prompts: Sequence[Prompt]) -> TextEncoder:
    """A function from learned vectors [B, K, W] to unit class features [B, C, D]."""
    kind = PackedEncoder if clip.fast and clip.text.is_causal else PlainEncoder
    encode = kind(clip, prompts)
    return lambda vectors: unit(encode(vectors))
