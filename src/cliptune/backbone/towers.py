"""The modules that open_clip lacks for models converted from other formats. Its blocks are used."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from open_clip.transformer import Transformer
from torch import Tensor, nn
from torch.nn import functional as F

LayerMaker = Callable[..., nn.Module]


class TwoTowers(nn.Module):
    """As open_clip's CustomTextCLIP, around towers that are already built."""

    def __init__(self, visual: nn.Module, text: nn.Module, logit_bias: bool) -> None:
        super().__init__()
        self.visual, self.text = visual, text
        self.logit_scale = nn.Parameter(torch.zeros(()))
        self.logit_bias = nn.Parameter(torch.zeros(())) if logit_bias else None

    def encode_image(self, images: Tensor, normalize: bool = False) -> Tensor:
        features = self.visual(images)
        return F.normalize(features, dim=-1) if normalize else features

    def encode_text(self, tokens: Tensor, normalize: bool = False) -> Tensor:
        features = self.text(tokens)
        return F.normalize(features, dim=-1) if normalize else features


class SiglipImageTower(nn.Module):
    """A ViT with no class token: a learned query attends to the patches at the end."""

    def __init__(
        self,
        image_size: int,
        patch_size: int,
        width: int,
        layers: int,
        heads: int,
        mlp_ratio: float,
        act_layer: LayerMaker,
        norm_layer: LayerMaker,
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, patch_size, patch_size)
        patches = (image_size // patch_size) ** 2
        self.positional_embedding = nn.Parameter(torch.zeros(patches, width))
        self.transformer = Transformer(
            width, layers, heads, mlp_ratio, act_layer=act_layer, norm_layer=norm_layer
        )
        self.ln_post = norm_layer(width)
        self.pool = AttentionPool(width, heads, mlp_ratio, act_layer, norm_layer)

    def _embeds(self, images: Tensor) -> Tensor:
        """[N, 3, H, W] -> the first block's input [N, patches, W]. The name is open_clip's."""
        return self.conv1(images).flatten(2).mT + self.positional_embedding

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(self.ln_post(self.transformer(self._embeds(images))))


class AttentionPool(nn.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        mlp_ratio: float,
        act_layer: LayerMaker,
        norm_layer: LayerMaker,
    ) -> None:
        super().__init__()
        hidden = int(width * mlp_ratio)
        self.probe = nn.Parameter(torch.zeros(1, 1, width))
        self.attn = nn.MultiheadAttention(width, heads, batch_first=True)
        self.ln = norm_layer(width)
        self.mlp = nn.Sequential(
            OrderedDict(
                c_fc=nn.Linear(width, hidden), gelu=act_layer(), c_proj=nn.Linear(hidden, width)
            )
        )

    def forward(self, patches: Tensor) -> Tensor:
        """[N, patches, W] -> [N, W]."""
        probes = self.probe.expand(patches.shape[0], -1, -1)
        return self.refine(self.attn(probes, patches, patches, need_weights=False)[0][:, 0])

    def refine(self, attended: Tensor) -> Tensor:
        return attended + self.mlp(self.ln(attended))
