"""Models in open_clip's format: by name, or a config with weights of the user's.

Weights in OpenAI's form (a .pt archive, or a model from `clip.load`) are turned into it.
"""

import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.pretrained import download_pretrained_from_hf
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torchvision.transforms import Compose

from cliptune.errors import CliptuneError, unknown_name
from cliptune.progress import only_errors_from

from .clip import Parts
from .hub import cached_snapshot, fetch, offline_first, pinned, raise_hub_refusal, split_revision
from .preprocessing import Preprocess
from .weights import Inert, Weights, check_keys, mismatch, unwrapped

logger = logging.getLogger(__name__)

CONFIG_FILE = "open_clip_config.json"
_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode", "fill_color")
_TENSOR_STEPS = 3  # An open_clip transform ends with: to RGB, to tensor, normalise.

# The templates and ImageNet class names that were published with CLIP.
TEMPLATE_SETS = {
    "openai80": [fill("{}") for fill in open_clip.OPENAI_IMAGENET_TEMPLATES],
    "openai7": [fill("{}") for fill in open_clip.SIMPLE_IMAGENET_TEMPLATES],
}
IMAGENET_CLASSNAMES = open_clip.IMAGENET_CLASSNAMES

HEAD_WIDTH = 64  # The same in every model that OpenAI released.


def load_pretrained(name: str, architecture: str, tag: str | None = None, **settings: Any) -> Parts:
    """`architecture` is one of open_clip's names with a `tag`, or hf-hub:ORG/REPO."""
    of_tag = open_clip.get_pretrained_cfg(architecture, tag) if tag else {}
    place = of_tag.get("hf_hub", "") if tag else f"{architecture.removeprefix('hf-hub:')}/"
    (repository, _, file), revision = place.rpartition("/"), split_revision(name)[1]
    if revision and not repository:
        raise CliptuneError(f"{architecture}/{tag} is not on huggingface.co, so it has no commits.")
    needed = [] if tag else [(CONFIG_FILE,)]
    snapshot = cached_snapshot(repository + revision, *needed)
    try:
        # By name, open_clip reads only `main`.
        if revision or snapshot != cached_snapshot(f"{repository}@main", *needed):
            commit = snapshot.name if snapshot else revision[1:]
            download = partial(download_pretrained_from_hf, repository, file or None, commit)
            weights = offline_first(download)
            if tag:
                settings["force_preprocess_cfg"], tag = _preprocessing(of_tag), weights
            else:
                architecture = f"local-dir:{snapshot or fetch(repository + revision)}"
        create = partial(open_clip.create_model, require_pretrained=True, **settings)
        model = offline_first(lambda: create(architecture, tag))
        pinned_name = pinned(name, snapshot or cached_snapshot(repository + revision, *needed))
        tokenizer = open_clip.get_tokenizer(architecture)
        return Parts(model, tokenizer, _preprocess_of(model), pinned_name)
    except Exception as error:  # From the hub's client, open_clip, timm or safetensors.
        raise_hub_refusal(name, error)
        reason = str(error).strip().partition("\n")[0]
        raise CliptuneError(
            f"Cannot load the weights of {name}: {reason}\n"
            "Named models come from huggingface.co. If only this one is refused, try --backbone "
            "openai/clip-vit-base-patch16, google/siglip-base-patch16-224 or "
            "google/siglip2-base-patch16-224. Without access, give a folder with the weights and "
            f"their config.json or {CONFIG_FILE}, or one of OpenAI's .pt files (those in "
            "~/.cache/clip are found by name)."
        ) from error


def load_open_clip(architecture: str, weights: Weights, source: object, **settings: Any) -> Parts:
    """`architecture` is one of open_clip's names, or local-dir:FOLDER."""
    try:
        with _WithoutDraws():
            model = untrained(architecture, **settings)
        tokenizer = open_clip.get_tokenizer(architecture)
    except Exception as error:  # A config can be wrong in any way.
        raise CliptuneError(f"Cannot build {source} from its {CONFIG_FILE}: {error}") from error
    if _shapes(weights) == _shapes(model.state_dict()):
        model.load_state_dict(weights)
    else:
        _load_converting(model, weights, source)
    return Parts(model, tokenizer, _preprocess_of(model))


class _WithoutDraws(TorchFunctionMode):
    """Drawing random weights is most of the time of building a model, and a file replaces them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def settings_of_tag(architecture: str, tag: str, file: str) -> dict[str, Any]:
    """For weights that were tuned from a tag's. open_clip keeps the preprocessing with the tags."""
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if not tag:
        preprocessing = _usual_preprocessing(architecture, tags, file) if tags else {}
        return {"force_preprocess_cfg": preprocessing}
    if not (own := open_clip.get_pretrained_cfg(architecture, tag)):
        raise unknown_name(f"{architecture} tag", tag, tags)
    quick_gelu = own.get("quick_gelu", False)
    return {"force_preprocess_cfg": _preprocessing(own), "force_quick_gelu": quick_gelu}


def _usual_preprocessing(architecture: str, tags: list[str], file: str) -> dict[str, Any]:
    by_tag = {tag: _preprocessing(open_clip.get_pretrained_cfg(architecture, tag)) for tag in tags}
    usual = max(by_tag.values(), key=list(by_tag.values()).count)
    if others := [tag for tag in tags if by_tag[tag] != usual]:
        logger.warning(
            "%s gets the preprocessing of %s's tags %s. If it began as %s, give %s/%s:%s.",
            *(file, architecture, ", ".join(tag for tag in tags if tag not in others)),
            *(" or ".join(others), architecture, others[0], file),
        )
    return usual


def _preprocessing(of_tag: Mapping[str, Any]) -> dict[str, Any]:
    return {key: of_tag[key] for key in _PREPROCESSING_KEYS if key in of_tag}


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


def is_openai_archive(stored: Any, for_certain: bool) -> bool:
    """Whether it is TorchScript with OpenAI's activation; `for_certain`, with their extra entry."""
    is_torchscript = isinstance(stored, Inert) and "_modules" not in stored
    return (
        is_torchscript
        and set(_activations(stored)) <= {"QuickGELU", "Module"}
        and ("input_resolution" in stored or not for_certain)
    )


def _activations(module: Mapping[str, Any]) -> Iterator[str]:
    for name, child in module.items():
        if isinstance(child, Inert):
            yield from [type(child).__name__] if name == "gelu" else _activations(child)


def from_openai_archive(stored: Inert, name: str) -> nn.Module:
    if "input_resolution" not in stored:
        logger.warning(
            "%s is not one of OpenAI's own archives, and has no config beside it. It is taken to "
            "have their QuickGELU, their heads of width %d and their preprocessing.",
            *(name, HEAD_WIDTH),
        )
    return _from_openai_weights(unwrapped(stored, name), name)


def from_openai_model(model: nn.Module) -> nn.Module:
    """A copy of a model from `clip.load`, traced or not."""
    for name, module in model.named_modules():
        kind = getattr(module, "original_name", type(module).__name__)
        if name.endswith(".gelu") and kind != "QuickGELU":
            raise CliptuneError(
                f"The given model has the activation {kind}, so it is not one of OpenAI's, which "
                "have QuickGELU. Give the open_clip or transformers model that it was made from."
            )
    return _from_openai_weights(unwrapped(model.state_dict(), "the given model"), "The given model")


def _from_openai_weights(weights: Weights, name: str) -> nn.Module:
    try:
        model = open_clip.CLIP(**_openai_architecture(weights), quick_gelu=True)
        # An archive also holds input_resolution, context_length and vocab_size.
        model.load_state_dict({key: weights[key] for key in model.state_dict()})
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise CliptuneError(
            f"{name} does not hold the weights of one of OpenAI's CLIP models ({error}). "
            "For other models, give a folder with their config and weights."
        ) from error
    return model


def _openai_architecture(weights: dict[str, Tensor]) -> dict[str, Any]:
    def count_blocks(prefix: str) -> int:
        return len({key[len(prefix) :].split(".")[0] for key in weights if key.startswith(prefix)})

    def grid_side(key: str) -> int:
        return math.isqrt(len(weights[key]) - 1)

    vision: dict[str, Any]
    if "visual.proj" in weights:
        width, _, _, patch_size = weights["visual.conv1.weight"].shape
        vision = {
            "width": width,
            "layers": count_blocks("visual.transformer.resblocks."),
            "patch_size": patch_size,
            "image_size": patch_size * grid_side("visual.positional_embedding"),
        }
    else:
        vision = {
            "width": len(weights["visual.conv3.weight"]),
            "layers": [count_blocks(f"visual.layer{stage}.") for stage in (1, 2, 3, 4)],
            "image_size": 32 * grid_side("visual.attnpool.positional_embedding"),
        }
    text_width, feature_width = weights["text_projection"].shape
    text = {
        "context_length": len(weights["positional_embedding"]),
        "vocab_size": len(weights["token_embedding.weight"]),
        "width": text_width,
        "heads": text_width // HEAD_WIDTH,
        "layers": count_blocks("transformer.resblocks."),
    }
    return {"embed_dim": feature_width, "vision_cfg": vision, "text_cfg": text}
