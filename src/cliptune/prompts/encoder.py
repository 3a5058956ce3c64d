"""Chooses the text encoder."""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip

from .bidirectional import BidirectionalEncoder
from .layout import Prompt
from .packed import PackedEncoder
from .plain import PlainEncoder

TextEncoder = Callable[[Tensor], Tensor]


def unit(features: Tensor) -> Tensor:
    return F.normalize(features, dim=-1)


def text_encoder(clip: Clip, prompts: Sequence[Prompt]) -> TextEncoder:
    """A function from learned vectors [B, K, W] to unit class features [B, C, D]."""
    encode: TextEncoder
    if clip.fast and clip.text.is_causal:
        encode = PackedEncoder(clip, prompts)
    elif clip.fast and clip.text.is_bidirectional:
        encode = BidirectionalEncoder(clip, prompts)
    else:
        encode = PlainEncoder(clip, prompts)
    return lambda vectors: unit(encode(vectors))
