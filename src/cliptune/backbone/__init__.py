"""Loads image models. The only code that knows open_clip's internals."""

from .clip import Clip
from .image_model import ImageModel, Preprocess
from .loading import DEFAULT_BACKBONE, load_clip
from .precision import PRECISIONS, Precision

__all__ = [
    "DEFAULT_BACKBONE",
    "PRECISIONS",
    "Clip",
    "ImageModel",
    "Precision",
    "Preprocess",
    "load_clip",
]
