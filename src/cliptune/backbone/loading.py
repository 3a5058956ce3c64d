"""From a backbone's name to a model with its trained weights. Missing weights are an error."""

import copy
import logging
import os
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import nn

from cliptune.errors import CliptuneError, unknown_name

from .archive import Inert, read_archive
from .clip import Clip
from .openai_weights import from_openai_weights
from .precision import Precision

DEFAULT_BACKBONE = "ViT-B/16"
# OpenAI trained with QuickGELU. The architectures without the suffix load the same weights
# into another activation, and only score worse.
OPENAI_ARCHITECTURES = {
    "RN50": "RN50-quickgelu",
    "RN101": "RN101-quickgelu",
    "ViT-B/32": "ViT-B-32-quickgelu",
    "ViT-B/16": "ViT-B-16-quickgelu",
    "ViT-L/14": "ViT-L-14-quickgelu",
    "ViT-L/14@336px": "ViT-L-14-336-quickgelu",
}
BACKBONE_NAMES = (*OPENAI_ARCHITECTURES, "toy")
OTHER_BACKBONES = (
    "an open_clip MODEL/TAG, hf-hub:ORG/REPO, a folder with open_clip_config.json, "
    "or one of OpenAI's .pt files"
)
TOY_FOLDER = Path(__file__).with_name("toy")

BackboneSource = str | os.PathLike[str] | nn.Module


def backbone_name(source: BackboneSource) -> str:
    return type(source).__name__ if isinstance(source, nn.Module) else os.fspath(source)


def load_clip(
    source: BackboneSource, precision: Precision | None = None, fast: bool = True
) -> Clip:
    """Load a backbone by name, or copy a model that came from open_clip or from `clip.load`."""
    name = backbone_name(source)
    # Building a model draws random weights. That must not move anyone's seeded stream.
    with torch.random.fork_rng(devices=[]):
        model, tokenizer = _adopt(source) if isinstance(source, nn.Module) else _load(name)
    return Clip(name, model, tokenizer, precision or Precision(), fast)


def _load(name: str) -> tuple[nn.Module, Any]:
    if name == "toy":
        return _from_open_clip(name, f"local-dir:{TOY_FOLDER}")
    if name in OPENAI_ARCHITECTURES:
        archive = Path.home() / ".cache/clip" / f"{name.replace('/', '-').replace('@', '-')}.pt"
        if archive.is_file():
            return _from_archive(archive)
        return _from_open_clip(name, OPENAI_ARCHITECTURES[name], "openai")
    if name.startswith("hf-hub:"):
        return _from_open_clip(name, name)

    path = Path(name).expanduser()
    if path.is_dir():
        return _from_open_clip(name, f"local-dir:{path}")
    if path.is_file():
        return _from_archive(path)

    architecture, _, tag = name.rpartition("/")
    if settings := open_clip.get_pretrained_cfg(architecture, tag):
        return _from_open_clip(
            name, architecture, tag, force_quick_gelu=settings.get("quick_gelu", False)
        )
    if architecture in open_clip.list_models():
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise unknown_name("backbone", name, [f"{architecture}/{tag}" for tag in tags])
    raise unknown_name("backbone", name, BACKBONE_NAMES, f"Or give {OTHER_BACKBONES}.")


def _from_open_clip(
    name: str, architecture: str, tag: str | None = None, **settings: Any
) -> tuple[nn.Module, Any]:
    try:
        model = open_clip.create_model(architecture, tag, require_pretrained=True, **settings)
        return model, open_clip.get_tokenizer(architecture)
    except Exception as error:  # From the hub's client, open_clip, timm or safetensors.
        reason = str(error).strip().partition("\n")[0]
        raise CliptuneError(
            f"Cannot load the weights of {name}: {reason}\n"
            "Named models come from huggingface.co. Without access to it, give --backbone a "
            "folder with open_clip_config.json and open_clip_model.safetensors, or one of "
            "OpenAI's .pt files (those in ~/.cache/clip are found by name)."
        ) from error


def _from_archive(path: Path) -> tuple[nn.Module, Any]:
    stored = read_archive(path)
    # Other CLIPs have weights of the same names, for another activation or other heads.
    if not isinstance(stored, Inert):
        raise CliptuneError(
            f"{path} is not one of OpenAI's .pt archives, and bare weights do not say what model "
            "they are for. Give the folder that holds them with an open_clip_config.json."
        )
    return _with_clip_tokenizer(from_openai_weights(stored, str(path)))


def _adopt(model: nn.Module) -> tuple[nn.Module, Any]:
    """Always a copy: the caller's model keeps its device, precision and mode."""
    if isinstance(model, open_clip.CLIP | open_clip.CustomTextCLIP | open_clip.CoCa):
        return _with_clip_tokenizer(copy.deepcopy(model))
    return _with_clip_tokenizer(from_openai_weights(model.state_dict(), "The given model"))


def _with_clip_tokenizer(model: Any) -> tuple[nn.Module, Any]:
    tower = getattr(model, "text", model)
    tokenizer = open_clip.SimpleTokenizer(context_length=tower.context_length)
    if tower.vocab_size != tokenizer.vocab_size:
        raise CliptuneError(
            "This model does not use CLIP's tokenizer, and does not say which it uses. "
            "Give its open_clip name or its folder as the backbone."
        )
    return model, tokenizer


def random_clip(name: str, precision: Precision, context_length: int) -> Clip:
    """One of `BACKBONE_NAMES` without its weights. For timing only; no backbone name leads here."""
    architecture = f"local-dir:{TOY_FOLDER}" if name == "toy" else OPENAI_ARCHITECTURES[name]
    open_clip_logger = logging.getLogger("open_clip")
    level = open_clip_logger.level
    open_clip_logger.setLevel(logging.ERROR)  # It would warn of just what was asked for.
    model = open_clip.create_model(
        architecture, load_weights=False, force_context_length=context_length
    )
    open_clip_logger.setLevel(level)
    return Clip(f"{name} with random weights", *_with_clip_tokenizer(model), precision)
