"""Chooses the text encoder."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone import Clip

from .bidirectional import BidirectionalEncoder
from .layout import Prompt
from .packed import PackedEncoder
from .plain import PlainEncoder
from .unshared import UnsharedEncoder

TextEncoder = Callable[[Tensor], Tensor]


def unit(features: Tensor) -> Tensor:
    return F.normalize(features, dim=-1)


def text_encoder(
    clip: Clip,
    prompts: Sequence[Prompt],
    *,
    insert_at: int | None = None,
    share: bool = True,
    normalize: bool = True,
) -> TextEncoder:
    """From learned vectors [B, K, W], or deep ones [B, depth, K, W], to unit features [B, C, D].

    With `insert_at`, they fill no slots, but follow the start token from that block on. Without
    `share`, prompts that begin alike are still computed apart.
    """
    fast: Any = PlainEncoder
    if clip.text.is_causal:
        fast = PackedEncoder if share else UnsharedEncoder
    elif clip.text.is_bidirectional:
        fast = BidirectionalEncoder
    encoder = cache(lambda is_fast: (fast if is_fast else PlainEncoder)(clip, prompts, insert_at))

    def encode(vectors: Tensor) -> Tensor:
        features = encoder(clip.fast_text)(vectors)
        return unit(features) if normalize else features

    return encode
