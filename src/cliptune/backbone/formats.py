"""Finds out which format a backbone is in. Missing weights are an error."""

import copy
import re
import sys
from pathlib import Path

import open_clip
from torch import nn

from cliptune.errors import CliptuneError, unknown_name

from . import hub, open_clip_format, transformers_format
from .clip import Parts
from .names import BACKBONE_NAMES, OPENAI_ARCHITECTURES, OTHER_BACKBONES, TOY_FOLDER
from .open_clip_format import (
    from_openai_archive,
    from_openai_model,
    is_openai_archive,
    load_open_clip,
    load_pretrained,
    settings_of_tag,
    with_clip_tokenizer,
)
from .weights import Weights, find_weights, read_stored, unwrapped

_CONFIG_FILES = (open_clip_format.CONFIG_FILE, hub.CONFIG_FILE)
# ORG/REPO, but not a mistyped "ViT-B/16", a file's path or one of MEMO's classifiers.
_HUB_NAME = re.compile(
    r"(?!vit-\w/|torchvision/)\w[\w.-]*/(?!.*\.(pt|pth|bin|safetensors)$)[\w.-]+", re.IGNORECASE
)


def load_parts(name: str) -> Parts:
    if name == "toy":
        return _from_folder(TOY_FOLDER, name)
    if name in OPENAI_ARCHITECTURES:
        archive = Path.home() / ".cache/clip" / f"{name.replace('/', '-').replace('@', '-')}.pt"
        return _from_file(archive) if archive.is_file() else _from_hub(name)
    if name.startswith("hf-hub:"):
        return _from_hub(name)

    path = Path(name).expanduser()
    if path.is_dir():
        return _from_folder(path, name)
    if path.is_file():
        return _from_file(path)

    model, _, file = name.partition(":")
    model = f"{OPENAI_ARCHITECTURES[model]}/openai" if model in OPENAI_ARCHITECTURES else model
    architecture, _, tag = model.partition("/")
    if file and architecture in open_clip.list_models():
        settings = settings_of_tag(architecture, tag, file)
        weights = unwrapped(read_stored(Path(file).expanduser()), file)
        return load_open_clip(architecture, weights, name, **settings)
    return _from_hub(name)


def _from_hub(name: str) -> Parts:
    model, _ = hub.split_revision(name)
    if model.startswith("hf-hub:"):
        return load_pretrained(name, model)
    if model in OPENAI_ARCHITECTURES:
        return load_pretrained(name, OPENAI_ARCHITECTURES[model], "openai")
    architecture, _, tag = model.rpartition("/")
    if settings := open_clip.get_pretrained_cfg(architecture, tag):
        quick_gelu = settings.get("quick_gelu", False)
        return load_pretrained(name, architecture, tag, force_quick_gelu=quick_gelu)
    if architecture in open_clip.list_models():
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise unknown_name("backbone", model, [f"{architecture}/{tag}" for tag in tags])
    if _HUB_NAME.fullmatch(model):
        folder = transformers_format.fetch_model(name)
        return _from_folder(folder, name)._replace(pinned_name=hub.pinned(name, folder))
    raise unknown_name("backbone", name, BACKBONE_NAMES, f"Or give {OTHER_BACKBONES}.")


def _from_folder(folder: Path, name: str) -> Parts:
    file = find_weights(folder)
    if not any((folder / config).is_file() for config in _CONFIG_FILES):
        return _from_file(file)
    return _by_config(file, unwrapped(read_stored(file), file), name)


def _from_file(file: Path) -> Parts:
    stored = read_stored(file)
    has_config = any(file.with_name(config).is_file() for config in _CONFIG_FILES)
    if is_openai_archive(stored, for_certain=has_config):
        return with_clip_tokenizer(from_openai_archive(stored, str(file)))
    return _by_config(file, unwrapped(stored, file), str(file))


def _by_config(file: Path, weights: Weights, name: str) -> Parts:
    """The weights' own names tell the format, as a folder may have the configs of both."""
    in_transformers_format = any(key.startswith("vision_model.") for key in weights)
    has_open_clip_config, has_config = (file.with_name(c).is_file() for c in _CONFIG_FILES)
    if has_open_clip_config and not in_transformers_format:
        return load_open_clip(f"local-dir:{file.parent}", weights, name)
    in_open_clip_format = any(key.startswith("visual.") for key in weights)
    if has_config and not in_open_clip_format:
        return transformers_format.load_transformers(file.parent, weights, name)

    if in_transformers_format:
        remedy = (
            "Save the config and the processor beside it: model.config.save_pretrained(FOLDER) "
            "and processor.save_pretrained(FOLDER)."
        )
    elif in_open_clip_format:
        remedy = (
            f"Put its {open_clip_format.CONFIG_FILE} beside it, or name the model that it began "
            f"as: --backbone ViT-B/16:{file} for one of OpenAI's, or with open_clip's name, "
            f"ViT-B-32:{file}."
        )
    else:
        held = f"its keys begin with {next(iter(weights))!r}" if weights else "it has no tensors"
        raise CliptuneError(f"{file} does not hold a CLIP or SigLIP model: {held}.")
    raise CliptuneError(
        f"The weights in {file} do not say what model they are for: its activation, such as GELU "
        f"or QuickGELU, or its heads. {remedy}"
    )


def adopt_parts(given: nn.Module) -> Parts:
    """Always a copy: the caller's model keeps its device, precision and mode."""
    transformers = sys.modules.get("transformers")
    # The outermost comes first, which looks through DataParallel, torch.compile and their like.
    for model in given.modules():
        if isinstance(model, open_clip.CLIP | open_clip.CustomTextCLIP | open_clip.CoCa):
            _refuse_a_second(given, model)
            return with_clip_tokenizer(copy.deepcopy(model))
        if transformers and isinstance(model, transformers.PreTrainedModel):
            _refuse_a_second(given, model)
            return transformers_format.adopt_transformers(model)
    return with_clip_tokenizer(from_openai_model(given))


def _refuse_a_second(wrapper: nn.Module, model: nn.Module) -> None:
    if sum(type(module) is type(model) for module in wrapper.modules()) > 1:
        raise CliptuneError("The given module holds several models. Give the one that you mean.")
