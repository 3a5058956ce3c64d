"""Turns a config and weights in transformers' format into towers made of open_clip's blocks."""

import re
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cliptune.errors import CliptuneError

from .blocks import Blocks, feed_forward
from .weights import Weights, check_keys, mismatch

# Fixed-resolution SigLIP 2 calls itself "siglip" too. "siglip2" is its NaFlex variant.
MODEL_TYPES = ("clip", "siglip")


def _quick_gelu() -> nn.Module:
    from open_clip.transformer import QuickGELU

    return QuickGELU()


_TANH_GELU = partial(nn.GELU, approximate="tanh")
ACTIVATIONS: dict[str, Any] = {
    "quick_gelu": _quick_gelu,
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


class TwoTowers(nn.Module):
    """As open_clip's CustomTextCLIP, around towers that are already built."""

    def __init__(self, visual: nn.Module, text: nn.Module | None, logit_bias: bool) -> None:
        super().__init__()
        self.visual = visual
        self.text: Any = text
        self.logit_scale = nn.Parameter(torch.zeros(()))
        self.logit_bias = nn.Parameter(torch.zeros(())) if logit_bias else None

    def encode_image(self, images: Tensor, normalize: bool = False) -> Tensor:
        features = self.visual(images)
        return F.normalize(features, dim=-1) if normalize else features

    def encode_text(self, tokens: Tensor, normalize: bool = False) -> Tensor:
        features = self.text(tokens)
        return F.normalize(features, dim=-1) if normalize else features


class SiglipImageTower(nn.Module):
    """A ViT with no class token, which open_clip lacks: a learned query attends to the patches."""

    def __init__(
        self, stack: Any, image_size: int, patch_size: int, width: int, layers: int, **block: Any
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, patch_size, patch_size)
        patches = (image_size // patch_size) ** 2
        self.positional_embedding = nn.Parameter(torch.zeros(patches, width))
        self.transformer = stack(width, layers, **block)
        self.ln_post = block["norm_layer"](width)
        self.pool = AttentionPool(width, **block)

    def _embeds(self, images: Tensor) -> Tensor:
        """[N, 3, H, W] -> the first block's input [N, patches, W]. The name is open_clip's."""
        return self.conv1(images).flatten(2).mT + self.positional_embedding

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(self.ln_post(self.transformer(self._embeds(images))))


class AttentionPool(nn.Module):
    def __init__(
        self, width: int, heads: int, mlp_ratio: float, act_layer: Any, norm_layer: Any
    ) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.zeros(1, 1, width))
        self.attn = nn.MultiheadAttention(width, heads, batch_first=True)
        self.ln = norm_layer(width)
        self.mlp = feed_forward(width, mlp_ratio, act_layer)

    def forward(self, patches: Tensor) -> Tensor:
        """[N, patches, W] -> [N, W]."""
        probes = self.probe.expand(patches.shape[0], -1, -1)
        return self.refine(self.attn(probes, patches, patches, need_weights=False)[0][:, 0])

    def refine(self, attended: Tensor) -> Tensor:
        return attended + self.mlp(self.ln(attended))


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
    take_weights(model, weights, _THEIR_SPELLING, source)
    if model.text.attn_mask is not None:
        model.text.attn_mask = model.text.build_causal_mask()
    return model


def siglip_without_text(vision: Any, weights: Weights, source: object) -> TwoTowers:
    with torch.device("meta"):
        visual = SiglipImageTower(Blocks, vision.image_size, vision.patch_size, **blocks_of(vision))
        model = TwoTowers(visual, None, logit_bias=True)
    own = {key: weight for key, weight in weights.items() if not key.startswith("text_model.")}
    take_weights(model, own, _THEIR_SPELLING, source)
    return model


def _clip(config: Any, end_token: int) -> TwoTowers:
    from open_clip.transformer import VisionTransformer

    vision, features = config.vision_config, config.projection_dim
    visual = VisionTransformer(
        vision.image_size, vision.patch_size, output_dim=features, **blocks_of(vision)
    )
    text = _text_tower(config.text_config, output_dim=features, pool_type="eos", eos_id=end_token)
    return TwoTowers(visual, text, logit_bias=False)


def _siglip(config: Any) -> TwoTowers:
    from open_clip.transformer import Transformer

    vision, text = config.vision_config, config.text_config
    visual = SiglipImageTower(
        Transformer, vision.image_size, vision.patch_size, **blocks_of(vision)
    )
    unlike_clips = {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    tower = _text_tower(text, output_dim=text.projection_size, **unlike_clips)
    return TwoTowers(visual, tower, logit_bias=True)


def _text_tower(text: Any, **own: Any) -> nn.Module:
    from open_clip.transformer import TextTransformer

    return TextTransformer(text.max_position_embeddings, text.vocab_size, **blocks_of(text), **own)


def blocks_of(config: Any) -> dict[str, Any]:
    if config.hidden_act not in ACTIVATIONS:
        raise CliptuneError(
            f"The model's activation is {config.hidden_act!r}. "
            f"cliptune has {', '.join(ACTIVATIONS)}."
        )
    return {
        "width": config.hidden_size,
        "layers": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        # open_clip rounds the product down, and 4304 / 1152 * 1152 can fall just short.
        "mlp_ratio": (config.intermediate_size + 0.5) / config.hidden_size,
        "act_layer": ACTIVATIONS[config.hidden_act],
        "norm_layer": partial(nn.LayerNorm, eps=config.layer_norm_eps),
    }


def take_weights(
    model: nn.Module, theirs: Weights, spelling: dict[str, str], source: object
) -> None:
    parts = {key: _their_keys(key, spelling) for key in model.state_dict()}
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

    try:
        model.load_state_dict({key: converted(key) for key in parts}, assign=True)
    except RuntimeError as error:
        raise mismatch(source, str(error).splitlines()[1].strip(" \t.")) from error


def _their_keys(key: str, spelling: dict[str, str]) -> list[str]:
    """One key, or the three of the query, key and value, which open_clip keeps as one."""
    parts = "query", "key", "value"
    for ours, theirs in spelling.items():
        key = re.sub(ours, theirs, key)
    return [key.format(part[0], name=part) for part in parts] if "{" in key else [key]
