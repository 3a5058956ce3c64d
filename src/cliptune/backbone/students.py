"""Small pretrained networks, on whose features a head can learn a large classifier's answers."""

from typing import Any

import torch
from torch import Tensor, nn

from cliptune.errors import CliptuneError

from .hub import create_timm_model, folder_of, raise_hub_refusal
from .quick_loading import Network, load_dinov2

DEPTHS_READ = 4  # Early layers know textures and colours, which the last has learned to ignore.


def load_student(name: str, side: int) -> Network:
    """timm/NAME of a convolutional network, or a DINOv2, for pictures of `side` by `side`."""
    if not name.startswith("timm/"):
        if not (dino := load_dinov2(folder_of(name), (side, side))):
            raise CliptuneError(f"Cannot read {name} as a DINOv2. Download it again.")
        return dino._replace(model=_AllDepths(dino.model))

    import timm

    try:
        with torch.random.fork_rng(devices=[]):
            model, _ = create_timm_model(name, features_only=True)
    except (OSError, RuntimeError) as error:
        raise_hub_refusal(name, error)
        raise CliptuneError(f"Cannot load {name}: {error}") from error
    own = timm.data.resolve_model_data_config(model)
    return Network(_AllStages(model), (side, side), own["mean"], own["std"])


class _AllDepths(nn.Module):
    def __init__(self, dino: Any) -> None:
        super().__init__()
        self.dino = dino

    def forward(self, images: Tensor) -> Tensor:
        x, blocks, pooled = self.dino.embed(images), self.dino.transformer.resblocks, []
        read = {len(blocks) * (step + 1) // DEPTHS_READ for step in range(DEPTHS_READ)}
        for depth, block in enumerate(blocks, start=1):
            x = block(x)
            pooled += [self.dino.pool(x)] if depth in read else []
        return torch.cat(pooled, 1)


class _AllStages(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([stage.mean((2, 3)) for stage in self.model(images)], 1)
