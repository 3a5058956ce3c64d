"""A small CLIP whose image tower is a vision transformer."""

import json

import open_clip
import torch
from safetensors.torch import load_file, save_file

from cliptune.backbone.names import TOY_FOLDER

CONFIG, WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"
# Its width is neither the text tower's nor the features', so that no mix-up of them fits.
VISION = {"image_size": 32, "patch_size": 8, "width": 48, "head_width": 16, "layers": 3}


def write_tiny_vit(folder):
    """The toy, with a seeded, untrained ViT in place of its ResNet. The toy's prompts fit it."""
    config = json.loads((TOY_FOLDER / CONFIG).read_text())
    config["model_cfg"]["vision_cfg"] = VISION
    (folder / CONFIG).write_text(json.dumps(config))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = open_clip.CLIP(**config["model_cfg"]).state_dict()
        for value in weights.values():
            if value.dim() == 1:  # Fresh biases and norms are too plain to show a mistake.
                value += 0.1 * torch.randn_like(value)
    toy = load_file(TOY_FOLDER / WEIGHTS)
    text = {name: value for name, value in toy.items() if not name.startswith("visual.")}
    save_file(weights | text, folder / WEIGHTS)
    return folder
