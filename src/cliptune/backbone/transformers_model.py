"""Turns a config and weights in transformers' format into towers made of open_clip's blocks."""

import re
from functools import partial
from typing import Any

import torch
from open_clip.transformer import QuickGELU, TextTransformer, VisionTransformer
from torch import nn

from cliptune.errors import CliptuneError

from .towers import SiglipImageTower, TwoTowers
from .weights import Weights, check_keys, mismatch

# Fixed-resolution SigLIP 2 calls itself "siglip" too. "siglip2" is its NaFlex variant.
MODEL_TYPES = ("clip", "siglip")

_TANH_GELU = partial(nn.GELU, approximate="tanh")
_ACTIVATIONS: dict[str, Any] = {
    "quick_gelu": QuickGELU,
    "gelu": nn.GELU,
    "gelu_python": nn.GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "gelu_new": _TANH_GELU,
    "gelu_fast": _TANH_GELU,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
}
# Each of our keys, as transformers spells it. They apply in turn.
_THEIR_SPELLING = {
    r"^visual\.proj$": "visual_projection.weight",
    r"^text\.text_projection$": "text_projection.weight",
    r"^text\.text_projection\.": "text.head.",
    r"\.pool\.attn\.": ".head.attention.",
    r"\.pool\.ln\.": ".head.layernorm.",
    r"\.pool\.": ".head.",
    r"\.conv1\.": ".embeddings.patch_embedding.",
    r"\.(class_embedding|token_embedding)": r".embeddings.\1",
    r"\.positional_embedding": ".embeddings.position_embedding.weight",
    r"\.ln_pre\.": ".pre_layrnorm.",  # Sic.
    r"\.ln_post\.": ".post_layernorm.",
    r"\.ln_final\.": ".final_layer_norm.",
    r"\.transformer\.resblocks\.": ".encoder.layers.",
    r"\.ln_(\d)\.": r".layer_norm\1.",
    r"\.attn\.in_proj_": ".self_attn.{}_proj.",
    r"\.attn\.": ".self_attn.",
    r"\.c_fc\.": ".fc1.",
    r"\.c_proj\.": ".fc2.",
    r"^visual\.": "vision_model.",
    r"^text\.": "text_model.",
}


def check_model_type(model_type: object, source: object) -> None:
    if model_type not in MODEL_TYPES:
        raise CliptuneError(
            f"{source} is a model of the type {model_type!r}. In transformers' format, cliptune "
            "takes CLIP, SigLIP and fixed-resolution SigLIP 2, each with both of its towers."
        )


def from_transformers(config: Any, weights: Weights, end_token: int, source: object) -> TwoTowers:
    """`config` is a CLIPConfig or a SiglipConfig. The model takes the tensors over."""
    with torch.device("meta"):
        model: Any = _siglip(config) if config.model_type == "siglip" else _clip(config, end_token)
    try:
        model.load_state_dict(_renamed(weights, model.state_dict(), source), assign=True)
    except RuntimeError as error:
        raise mismatch(source, str(error).splitlines()[1].strip(" \t.")) from error
    if model.text.attn_mask is not None:
        model.text.attn_mask = model.text.build_causal_mask()
    return model


def _clip(config: Any, end_token: int) -> TwoTowers:
    vision, features = config.vision_config, config.projection_dim
    visual = VisionTransformer(
        vision.image_size, vision.patch_size, output_dim=features, **_blocks(vision)
    )
    text = _text_tower(config.text_config, output_dim=features, pool_type="eos", eos_id=end_token)
    return TwoTowers(visual, text, logit_bias=False)


def _siglip(config: Any) -> TwoTowers:
    vision = config.vision_config
    visual = SiglipImageTower(vision.image_size, vision.patch_size, **_blocks(vision))
    text = _text_tower(
        config.text_config,
        output_dim=config.text_config.projection_size,
        no_causal_mask=True,
        pool_type="last",
        proj_bias=True,
    )
    return TwoTowers(visual, text, logit_bias=True)


def _text_tower(config: Any, **settings: Any) -> nn.Module:
    return TextTransformer(
        config.max_position_embeddings, config.vocab_size, **_blocks(config), **settings
    )


def _blocks(config: Any) -> dict[str, Any]:
    if config.hidden_act not in _ACTIVATIONS:
        raise CliptuneError(
            f"The model's activation is {config.hidden_act!r}. "
            f"cliptune has {', '.join(_ACTIVATIONS)}."
        )
    return {
        "width": config.hidden_size,
        "layers": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        # open_clip rounds the product down, and 4304 / 1152 * 1152 can fall just short.
        "mlp_ratio": (config.intermediate_size + 0.5) / config.hidden_size,
        "act_layer": _ACTIVATIONS[config.hidden_act],
        "norm_layer": partial(nn.LayerNorm, eps=config.layer_norm_eps),
    }


def _renamed(theirs: Weights, ours: Weights, source: object) -> Weights:
    parts = {key: _their_keys(key) for key in ours}
    needed = {part for keys in parts.values() for part in keys}
    given = {key for key in theirs if not key.endswith(".position_ids")}  # Old files hold these.
    check_keys(source, missing=needed - given, unexpected=given - needed)

    def converted(key: str) -> torch.Tensor:
        first, *rest = tensors = [theirs[part] for part in parts[key]]
        if key.startswith("logit_"):
            return first.squeeze()
        if parts[key][0].endswith("_projection.weight"):
            return first.T.contiguous()
        return torch.cat(tensors) if rest else first

    return {key: converted(key) for key in ours}


def _their_keys(key: str) -> list[str]:
    """One key, or the three of the query, key and value, which open_clip keeps as one."""
    for ours, theirs in _THEIR_SPELLING.items():
        key = re.sub(ours, theirs, key)
    return [key.format(part) for part in "qkv"] if "{}" in key else [key]
