"""SigLIP's image tower and DINOv2, read from their files without the seconds that transformers
and open_clip take to import. Anything unusual gives None, and is left to those libraries.
"""

import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import torch

from cliptune.errors import CliptuneError

from . import hub
from .dinov2 import Dinov2
from .image_tower import ImageTower
from .names import BACKBONE_NAMES
from .precision import Precision
from .transformers_format import normalization, preprocess_of
from .transformers_model import siglip_without_text
from .weights import find_weights, read_stored

# A config leaves out the settings that have transformers' default.
SIGLIP_DEFAULTS = {
    **{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12},
    **{"num_attention_heads": 12, "image_size": 224, "patch_size": 16},
    **{"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
}
_UNUSUAL = CliptuneError, OSError, ValueError, LookupError, TypeError, AttributeError


class Network(NamedTuple):
    """A model that gives features [N, D], and the pixels that it takes."""

    model: torch.nn.Module
    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]


@torch.inference_mode(False)
def load_image_tower(name: str, precision: Precision) -> ImageTower | None:
    with suppress(*_UNUSUAL):
        is_folder = (path := Path(name).expanduser()).is_dir() and name not in BACKBONE_NAMES
        folder = path if is_folder else hub.cached_folder(name)
        if folder and (config := _read(folder / hub.CONFIG_FILE)).model_type == "siglip":
            vision = SimpleNamespace(**SIGLIP_DEFAULTS | config.vision_config)
            preprocess = preprocess_of(read_processor(folder), vision.image_size, name)
            model = siglip_without_text(vision, read_stored(find_weights(folder)), name)
            tower = ImageTower(name, model, preprocess, precision)
            tower.pinned_name = hub.pinned(name, folder)
            return tower
    return None


def load_dinov2(folder: Path, size: tuple[int, int] | None) -> Network | None:
    """`size` is by default that of its processor's crop."""
    with suppress(*_UNUSUAL):
        if (config := _read(folder / hub.CONFIG_FILE)).model_type == "dinov2":
            processor = read_processor(folder)
            crop = processor.crop_size if processor.do_center_crop else processor.size
            size = size or (crop["height"], crop["width"])
            model = Dinov2(config, read_stored(find_weights(folder)), size, str(folder))
            return Network(model, size, *normalization(processor))
    return None


def read_processor(folder: Path) -> SimpleNamespace:
    """transformers 5 saves the image processor within the whole one, and reads that first."""
    whole, own = (folder / name for name in hub.PREPROCESSOR_FILES)
    within = whole.is_file() and getattr(_read(whole), "image_processor", None)
    return SimpleNamespace(**within) if within else _read(own)


def _read(file: Path) -> SimpleNamespace:
    return SimpleNamespace(**json.loads(file.read_bytes()))
