"""Pictures of parts with and without defects, and a tiny DINOv2 that can see those."""

from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from transformers_models import PIXELS

CELL = 8  # Pixels. A picture has 6 by 6, and a patch of the network covers one.


def fit_flags(folder="dino"):
    if not Path(folder).exists():
        torch.manual_seed(0)
        sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.Dinov2Config(**sizes, image_size=336, patch_size=56)
        transformers.Dinov2Model(config).save_pretrained(folder)
        transformers.BitImageProcessorPil(size=336, crop_size=336, **PIXELS).save_pretrained(folder)
    return "--normal", "good", "--backbone", str(folder)


def part(rng, kind="good", cell=None):
    """Cells of grainy green. A dot is a reddish one, and a bar a bluish one."""
    cells = rng.normal((40, 220, 40), 8, (6, 6, 3))
    if kind != "good":
        colour = np.array([255, *rng.integers(120, size=2)])
        cells[cell or tuple(rng.integers(6, size=2))] = colour if kind == "dot" else colour[::-1]
    pixels = cells.repeat(CELL, 0).repeat(CELL, 1) + rng.normal(0, 20, (6 * CELL, 6 * CELL, 3))
    return Image.fromarray(pixels.clip(0, 255).astype("uint8"))


def make_parts(folder, seed=0, **counts):
    rng = np.random.default_rng(seed)
    for kind, count in counts.items():
        Path(folder, kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            part(rng, kind).save(Path(folder, kind, f"{kind} {seed} {number}.png"))
    return sorted(Path(folder).glob("*/*"))
