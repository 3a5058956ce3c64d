"""Models in open_clip's format: by name, or a config with weights of the user's."""

import tempfile
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import nn
from torchvision.transforms import Compose

from cliptune.errors import CliptuneError

from .clip import Parts
from .image_model import Preprocess
from .quiet import only_errors_from
from .weights import Weights, check_keys, mismatch

CONFIG_FILE = "open_clip_config.json"
_TENSOR_STEPS = 3  # An open_clip transform ends with: to RGB, to tensor, normalise.


def load_pretrained(name: str, architecture: str, tag: str | None = None, **settings: Any) -> Parts:
    try:
        model = open_clip.create_model(architecture, tag, require_pretrained=True, **settings)
        return Parts(model, open_clip.get_tokenizer(architecture), _preprocess_of(model))
    except Exception as error:  # From the hub's client, open_clip, timm or safetensors.
        reason = str(error).strip().partition("\n")[0]
        raise CliptuneError(
            f"Cannot load the weights of {name}: {reason}\n"
            "Named models come from huggingface.co. If only this one is refused, try --backbone "
            "openai/clip-vit-base-patch16, google/siglip-base-patch16-224 or "
            "google/siglip2-base-patch16-224. Without access, give a folder with the weights and "
            f"their config.json or {CONFIG_FILE}, or one of OpenAI's .pt files (those in "
            "~/.cache/clip are found by name)."
        ) from error


def load_open_clip(architecture: str, weights: Weights, source: object) -> Parts:
    """`architecture` is one of open_clip's names, or local-dir:FOLDER."""
    try:
        model, tokenizer = untrained(architecture), open_clip.get_tokenizer(architecture)
    except Exception as error:  # A config can be wrong in any way.
        raise CliptuneError(f"Cannot build {source} from its {CONFIG_FILE}: {error}") from error
    if _shapes(weights) == _shapes(model.state_dict()):
        model.load_state_dict(weights)
    else:
        _load_converting(model, weights, source)
    return Parts(model, tokenizer, _preprocess_of(model))


def _shapes(weights: Weights) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in weights.items()}


def _load_converting(model: nn.Module, weights: Weights, source: object) -> None:
    """open_clip converts older layouts and other resolutions, but only from a file."""
    with tempfile.TemporaryDirectory() as folder:
        torch.save(weights, file := Path(folder, "weights.pt"))
        try:
            keys = open_clip.load_checkpoint(model, str(file), strict=False)
        except (RuntimeError, AssertionError) as error:
            raise mismatch(source, str(error).splitlines()[-1].strip(" \t.")) from error
    check_keys(source, keys.missing_keys, keys.unexpected_keys)


def untrained(architecture: str, **settings: Any) -> nn.Module:
    with only_errors_from("open_clip"):  # It would warn of just what was asked for.
        return open_clip.create_model(
            architecture, load_weights=False, pretrained_text=False, **settings
        )


def with_clip_tokenizer(model: Any) -> Parts:
    tower = getattr(model, "text", model)
    tokenizer = open_clip.SimpleTokenizer(context_length=tower.context_length)
    if tower.vocab_size != tokenizer.vocab_size:
        raise CliptuneError(
            "This model does not use CLIP's tokenizer, and does not say which it uses. "
            "Give its open_clip name or its folder as the backbone."
        )
    return Parts(model, tokenizer, _preprocess_of(model))


def _preprocess_of(model: nn.Module) -> Preprocess:
    settings = open_clip.get_model_preprocess_cfg(model)
    size = settings["size"]
    mean = tuple(settings.get("mean", open_clip.OPENAI_DATASET_MEAN))
    std = tuple(settings.get("std", open_clip.OPENAI_DATASET_STD))
    interpolation = settings.get("interpolation", "bicubic")
    if interpolation == "random":  # A choice made in training. open_clip tests with bicubic.
        interpolation = "bicubic"
    transform = open_clip.image_transform(
        size,
        is_train=False,
        resize_mode=settings.get("resize_mode"),
        interpolation=interpolation,
        fill_color=settings.get("fill_color", 0),
    )
    height, width = (size, size) if isinstance(size, int) else size
    centre_view = Compose(transform.transforms[:-_TENSOR_STEPS])
    return Preprocess((height, width), mean, std, interpolation, centre_view)
