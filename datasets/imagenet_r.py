"""ImageNet-R (Hendrycks et al. 2021): paintings, toys and other renditions of 200 classes."""

from cliptune.data.benchmarks.imagenet import WnidBenchmark
from cliptune.data.benchmarks.sources import Origin, Size, mirror
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class ImageNetR(WnidBenchmark):
    wnid_list = "imagenet_r"
    places = ("imagenet-rendition/imagenet-r", "imagenet-r")
    size = Size(classes=200, train=0, val=0, test=30_000)
    gigabytes = 2.2
    sources = (
        Origin("https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar"),
        mirror("imagenet-rendition.zip"),
    )
