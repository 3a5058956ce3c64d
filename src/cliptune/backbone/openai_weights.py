"""Turns weights in OpenAI's form (a .pt archive, or a model from `clip.load`) into open_clip's."""

import math
from collections.abc import Mapping
from typing import Any

import open_clip
from torch import Tensor, nn

from cliptune.dotted import flatten
from cliptune.errors import CliptuneError

HEAD_WIDTH = 64  # The same in every model that OpenAI released.


def from_openai_weights(source: Mapping[str, Any], name: str) -> nn.Module:
    """`source` is a state dict, or the tree of modules read from a TorchScript archive."""
    try:
        weights = {k: value for k, value in flatten(source).items() if isinstance(value, Tensor)}
        model = open_clip.CLIP(**_architecture(weights), quick_gelu=True)
        # An archive also holds input_resolution, context_length and vocab_size.
        model.load_state_dict({key: weights[key] for key in model.state_dict()})
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise CliptuneError(
            f"{name} does not hold the weights of one of OpenAI's CLIP models ({error}). "
            "For other models, give a folder with open_clip_config.json and the weights."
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
