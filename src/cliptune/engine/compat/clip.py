"""OpenAI's `clip`, for a trainer that came without it. It is all of that package's modules."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import open_clip
import torch
from PIL import Image
from torch import Tensor, nn

from cliptune.backbone.preprocessing import centre_pixels
from cliptune.backbone.transformers_model import ACTIVATIONS

from . import backbones

__all__ = ["available_models", "load", "tokenize"]

clip = model = simple_tokenizer = sys.modules[__name__]
LayerNorm, QuickGELU = nn.LayerNorm, ACTIVATIONS["quick_gelu"]
SimpleTokenizer = _Tokenizer = cache(open_clip.SimpleTokenizer)
_MODELS: dict[str, str]
_download: Callable[[str], str]
build_model: Callable[..., Any]
backbones.serve(clip)


def available_models() -> list[str]:
    return list(_MODELS)  # noqa: F821


def convert_weights(model: nn.Module) -> None:
    """Our model stays in fp32."""


def tokenize(texts: str | list[str], context_length: int = 77, truncate: bool = False) -> Tensor:
    """-> [texts, context_length]. open_clip's would cut a long text without a word."""
    texts, tokenizer = [texts] if isinstance(texts, str) else texts, SimpleTokenizer()
    for text in () if truncate else texts:
        if len(tokenizer.encode(text)) + 2 > context_length:
            raise RuntimeError(f"The text {text!r} has more than {context_length} tokens")
    return tokenizer(texts, context_length)


def load(name: str, device: Any = "cpu", jit: bool = False, download_root: Any = None) -> Any:
    """The model and its test transform."""
    built = build_model(torch.load(_download(name))).to(device)  # noqa: F821
    source: Any = backbones.in_use().asked_for

    def preprocess(image: Image.Image) -> Tensor:
        return source.normalize(centre_pixels(image.convert("RGB"), source.preprocess)).cpu()

    return built, preprocess
