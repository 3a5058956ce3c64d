"""Caltech101 (Fei-Fei et al. 2004), less its background class and its second class of faces."""

from cliptune.data.benchmark import Size
from cliptune.data.split_file import SplitFileBenchmark
from cliptune.engine.registry import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class Caltech101(SplitFileBenchmark):
    places = ("caltech-101/101_ObjectCategories", "Caltech101")
    size = Size(classes=100, train=4_128, val=1_649, test=2_465)
