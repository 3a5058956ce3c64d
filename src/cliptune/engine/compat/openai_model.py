"""One of our backbones with the attributes and the calls of OpenAI's model.

Its transformers take the sequence first and hold their mask. open_clip's do neither.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.errors import CliptuneError
from cliptune.prompts import unit

HEAD_WIDTH, CONTEXT_LENGTH, VOCABULARY = 64, 77, 49_408
BLOCK_PARTS = {"attn", "ln_1", "mlp", "ln_2"}
_VIT_PARTS = ("conv1", "class_embedding", "positional_embedding", "ln_pre", "ln_post", "proj")


def openai_weights(clip: Clip) -> dict[str, Tensor]:
    return {key.removeprefix("text."): one.cpu() for key, one in clip.model.state_dict().items()}


def check_text_tower(clip: Clip) -> None:
    text, weights = clip.text, openai_weights(clip)
    sizes = text.context_length, text.embedding.num_embeddings
    is_plain = text.is_causal and "text_projection" in weights and "logit_bias" not in weights
    if not (is_plain and sizes == (CONTEXT_LENGTH, VOCABULARY) and _has_plain_blocks(text.blocks)):
        raise CliptuneError(
            f"Code that was written for OpenAI's CLIP cannot use {clip.name}, whose text tower or "
            "tokenizer is of another kind. Give --backbone a CLIP, such as ViT-B/16."
        )


def _has_plain_blocks(blocks: nn.ModuleList) -> bool:
    """Two norms and four projections, each with a weight and a bias."""
    return all(len(block.state_dict()) == 12 for block in blocks)


def _is_plain_vit(visual: Any) -> bool:
    has_parts = all(getattr(visual, name, None) is not None for name in _VIT_PARTS)
    return (
        has_parts
        and (visual.pool_type, visual.attn_pool) == ("tok", None)
        and isinstance(visual.ln_pre, nn.LayerNorm)
        and _has_plain_blocks(visual.transformer.resblocks)
    )


def has_openai_shape(clip: Clip) -> bool:
    """Whether OpenAI's builder, which reads the architecture from the weights, gets it right."""
    visual = clip.model.visual
    attentions = [layer for layer in clip.model.modules() if hasattr(layer, "num_heads")]
    return (_is_plain_vit(visual) or hasattr(visual, "attnpool")) and all(
        getattr(one, "out_proj", getattr(one, "k_proj", None)).in_features  # type: ignore[union-attr]
        == HEAD_WIDTH * one.num_heads
        for one in attentions
    )


class ResidualAttentionBlock(nn.Module):
    def __init__(self, block: Any, attn_mask: Tensor | None) -> None:
        super().__init__()
        self.attn = nn.MultiheadAttention(len(block.ln_1.weight), block.attn.num_heads)
        self.ln_1, self.mlp, self.ln_2 = block.ln_1, block.mlp, block.ln_2
        self.attn_mask = attn_mask

    def attention(self, x: Tensor) -> Tensor:
        mask = None if self.attn_mask is None else self.attn_mask.to(x)
        return self.attn(x, x, x, need_weights=False, attn_mask=mask)[0]

    def forward(self, x: Tensor) -> Tensor:
        """[L, N, W] -> [L, N, W]."""
        x = x + self.attention(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class Transformer(nn.Module):
    def __init__(self, blocks: Any, attn_mask: Tensor | None = None) -> None:
        super().__init__()
        self.width, self.layers = len(blocks[0].ln_1.weight), len(blocks)
        self.resblocks = nn.Sequential(*(ResidualAttentionBlock(one, attn_mask) for one in blocks))

    def forward(self, x: Tensor) -> Tensor:
        return self.resblocks(x)


class VisionTransformer(nn.Module):
    def __init__(self, visual: Any) -> None:
        super().__init__()
        for name in _VIT_PARTS:
            setattr(self, name, getattr(visual, name))
        self.transformer = Transformer(visual.transformer.resblocks)

    def forward(self: Any, images: Tensor) -> Tensor:
        patches = self.conv1(images).flatten(2).mT
        tokens = torch.cat([self.class_embedding.expand(len(patches), 1, -1), patches], 1)
        states = self.transformer(self.ln_pre(tokens + self.positional_embedding).transpose(0, 1))
        return self.ln_post(states[0]) @ self.proj


class CLIP(nn.Module):
    def __init__(self, clip: Clip, weights: dict[str, Tensor]) -> None:
        super().__init__()
        source = copy.deepcopy(clip.model).cpu().requires_grad_()
        text, visual = getattr(source, "text", source), source.visual
        if hasattr(visual, "transformer") and not _is_plain_vit(visual):
            raise CliptuneError(f"The ViT of {clip.name} is not of OpenAI's kind. Give another.")
        self.context_length, self.vocab_size = CONTEXT_LENGTH, VOCABULARY
        self.visual: Any = VisionTransformer(visual) if _is_plain_vit(visual) else visual
        self.visual.input_resolution = clip.preprocess.size[0]
        self.visual.output_dim = text.text_projection.shape[1]
        if hasattr(visual, "attnpool"):
            visual.relu = visual.relu1 = visual.relu2 = visual.relu3 = nn.ReLU()
        self.transformer = Transformer(text.transformer.resblocks, self.build_attention_mask())
        self.token_embedding, self.ln_final = text.token_embedding, text.ln_final
        self.positional_embedding = text.positional_embedding
        self.text_projection, self.logit_scale = text.text_projection, source.logit_scale
        self.load_state_dict(weights)
        self.eval()

    def build_attention_mask(self) -> Tensor:
        return torch.full((self.context_length,) * 2, -torch.inf).triu(1)

    @property
    def dtype(self) -> torch.dtype:
        return self.token_embedding.weight.dtype

    def encode_image(self, image: Tensor) -> Tensor:
        return self.visual(image.to(self.dtype))

    def encode_text(self, text: Tensor) -> Tensor:
        embedded = self.token_embedding(text) + self.positional_embedding
        states = self.ln_final(self.transformer(embedded.permute(1, 0, 2)).permute(1, 0, 2))
        return states[torch.arange(len(text)), text.argmax(-1)] @ self.text_projection

    def forward(self, image: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.logit_scale.exp() * unit(self.encode_image(image))
        logits = logits @ unit(self.encode_text(text)).T
        return logits, logits.T
