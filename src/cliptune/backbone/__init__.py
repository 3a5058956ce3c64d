"""Loads image models. The only code that knows the insides of open_clip and transformers."""

from .clip import Clip
from .image_model import ImageModel
from .imagenet_classifier import (
    imagenet_indices_of,
    is_imagenet_classifier,
    load_imagenet_classifier,
)
from .loading import DEFAULT_BACKBONE, load_clip
from .precision import Precision
