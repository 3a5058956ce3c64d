"""Caltech101 (Fei-Fei et al. 2004), less its background class and its second class of faces."""

from cliptune.data.benchmarks.sources import Origin, Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class Caltech101(SplitFileBenchmark):
    places = ("caltech-101/101_ObjectCategories", "Caltech101")
    size = Size(classes=100, train=4_128, val=1_649, test=2_465)
    gigabytes = 0.14
    sources = (
        Origin(
            "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
            "md5:3138e1922a9193bfa496528edbbc45d0",
            inner="101_ObjectCategories.tar.gz",
        ),
        mirror("caltech-101.zip"),
    )
    split_source = drive("1hyarUivQE36mY6jSomru6Fjd-JzwcCzN")
    split_fingerprint = "59b157295780874c"
