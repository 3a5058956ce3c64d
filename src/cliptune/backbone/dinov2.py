"""DINOv2 (Oquab et al. 2023, https://arxiv.org/abs/2304.07193), from transformers' files."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .blocks import Blocks
from .transformers_model import blocks_of, take_weights
from .weights import Weights

# Each of our keys, as transformers spells it. They apply in turn.
_THEIR_SPELLING = {
    r"^(cls_token|mask_token|position_embeddings)": r"embeddings.\1",
    r"^patches\.": "embeddings.patch_embeddings.projection.",
    r"^transformer\.resblocks\.": "encoder.layer.",
    r"\.ln_(\d)\.": r".norm\1.",
    r"\.ls_(\d)\.scale": r".layer_scale\1.lambda1",
    r"\.attn\.in_proj_": ".attention.attention.{name}.",
    r"\.attn\.out_proj\.": ".attention.output.dense.",
    r"\.c_fc\.": ".fc1.",
    r"\.c_proj\.": ".fc2.",
}


class Dinov2(nn.Module):
    """For pictures of one `size`. It gives the class token, and then the mean of the others."""

    positions: Tensor

    def __init__(self, config: Any, weights: Weights, size: tuple[int, int], source: str) -> None:
        super().__init__()
        config.intermediate_size = int(config.hidden_size * config.mlp_ratio)
        block, patch = blocks_of(config), config.patch_size
        width, side = block["width"], config.image_size // patch
        with torch.device("meta"):
            self.cls_token = nn.Parameter(torch.empty(1, 1, width))
            # It is never read, but counts in the sum by which a classifier knows its encoder.
            self.mask_token = nn.Parameter(torch.empty(1, width))
            self.position_embeddings = nn.Parameter(torch.empty(1, 1 + side**2, width))
            self.patches = nn.Conv2d(3, width, patch, patch)
            self.transformer: Any = Blocks(**block)
            for one in self.transformer.resblocks:
                one.ls_1, one.ls_2 = _LayerScale(width), _LayerScale(width)
            self.layernorm = block["norm_layer"](width)
        take_weights(self, weights, _THEIR_SPELLING, source)

        of_class, of_patches = self.position_embeddings.detach().float().split([1, side**2], 1)
        grid = of_patches.mT.unflatten(2, (side, side))
        grid = F.interpolate(grid, [length // patch for length in size], mode="bicubic")
        self.register_buffer("positions", torch.cat([of_class, grid.flatten(2).mT], 1))

    def forward(self, images: Tensor) -> Tensor:
        """[N, 3, H, W] -> [N, 2 W']."""
        return self.pool(self.transformer(self.embed(images)))

    def embed(self, images: Tensor) -> Tensor:
        """-> the first block's input [N, tokens, W']."""
        patches = self.patches(images).flatten(2).mT
        x = torch.cat([self.cls_token.expand(patches.shape[0], -1, -1), patches], 1)
        return x + self.positions

    def pool(self, x: Tensor) -> Tensor:
        tokens = self.layernorm(x)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


class Dinov2Patches(nn.Module):
    """Each patch after three quarters of the blocks, and after all."""

    def __init__(self, model: Dinov2) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        """Square [N, 3, H, H] -> unit [N, rows, columns, 2 W']."""
        model, blocks = self.model, self.model.transformer.resblocks
        middle = blocks[: 3 * len(blocks) // 4](model.embed(images))
        both = torch.stack([middle, blocks[3 * len(blocks) // 4 :](middle)], 2)[:, 1:]
        patches = F.normalize(model.layernorm(both).float(), dim=-1).flatten(2) / math.sqrt(2)
        return patches.unflatten(1, (images.shape[2] // model.patches.stride[0], -1))


class _LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale
