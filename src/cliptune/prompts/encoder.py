"""Chooses the text encoder."""

from collections.abc import Callable, Sequence
from functools import cache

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
    """From learned vectors [B, K, W], or deep ones [B, depth, K, W], to unit features [B, C, D]."""
    fast: Callable[[Clip, Sequence[Prompt]], TextEncoder] = PlainEncoder
    if clip.text.is_causal:
        fast = PackedEncoder
    elif clip.text.is_bidirectional:
        fast = BidirectionalEncoder
    encoder = cache(lambda is_fast: (fast if is_fast else PlainEncoder)(clip, prompts))
    return lambda vectors: unit(encoder(clip.fast_text)(vectors))
