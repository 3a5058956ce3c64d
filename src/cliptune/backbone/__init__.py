"""Loads image models. The only code that knows the insides of open_clip and transformers."""

from .clip import Clip
from .image_model import ImageModel
from .image_tower import ImageTower
from .imagenet_classifier import (
    imagenet_indices_of,
    is_imagenet_classifier,
    load_imagenet_classifier,
)
from .loading import load_clip
from .names import DEFAULT_BACKBONE
from .precision import Precision
