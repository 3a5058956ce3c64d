"""Turns weights in OpenAI's form (a .pt archive, or a model from `clip.load`) into open_clip's."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

import open_clip
from torch import Tensor, nn

from cliptune.errors import CliptuneError

from .archive import Inert
from .weights import Weights, unwrapped

logger = logging.getLogger(__name__)

HEAD_WIDTH = 64  # The same in every model that OpenAI released.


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
    return _build(unwrapped(stored, name), name)


def from_openai_model(model: nn.Module) -> nn.Module:
    """A copy of a model from `clip.load`, traced or not."""
    for name, module in model.named_modules():
        kind = getattr(module, "original_name", type(module).__name__)
        if name.endswith(".gelu") and kind != "QuickGELU":
            raise CliptuneError(
                f"The given model has the activation {kind}, so it is not one of OpenAI's, which "
                "have QuickGELU. Give the open_clip or transformers model that it was made from."
            )
    return _build(unwrapped(model.state_dict(), "the given model"), "The given model")


def _build(weights: Weights, name: str) -> nn.Module:
    try:
        model = open_clip.CLIP(**_architecture(weights), quick_gelu=True)
        # An archive also holds input_resolution, context_length and vocab_size.
        model.load_state_dict({key: weights[key] for key in model.state_dict()})
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise CliptuneError(
            f"{name} does not hold the weights of one of OpenAI's CLIP models ({error}). "
            "For other models, give a folder with their config and weights."
        ) from error
    return model


def _architecture(weights: dict[str, Tensor]) -> dict[str, Any]:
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
