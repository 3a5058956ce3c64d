"""Datasets and images. Importing this package does not import torch."""

from .base import DatasetBase, Datum
from .benchmarks.bongard import BongardImage, BongardQuery, BongardTask, read_bongard_image
from .decoding.images import UnreadableImage, read_image, to_rgb
from .folders.listing import find_images
from .tables.names_file import read_class_names, read_descriptions

__all__ = [
    "BongardImage",
    "BongardQuery",
    "BongardTask",
    "DatasetBase",
    "Datum",
    "UnreadableImage",
    "find_images",
    "read_bongard_image",
    "read_class_names",
    "read_image",
    "to_rgb",
]
