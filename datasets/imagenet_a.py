"""ImageNet-A (Hendrycks et al. 2021): photographs of 200 classes that fool ImageNet models."""

from cliptune.data.benchmarks.imagenet import WnidBenchmark
from cliptune.data.benchmarks.sources import Origin, Size, mirror
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class ImageNetA(WnidBenchmark):
    wnid_list = "imagenet_a"
    places = ("imagenet-adversarial/imagenet-a", "imagenet-a")
    size = Size(classes=200, train=0, val=0, test=7_500)
    gigabytes = 0.7
    sources = (
        Origin("https://people.eecs.berkeley.edu/~hendrycks/imagenet-a.tar"),
        mirror("imagenet-adversarial.zip"),
    )
