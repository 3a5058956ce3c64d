"""ImageNet-Sketch (Wang et al. 2019): black and white drawings of ImageNet's classes."""

from cliptune.data.benchmarks.imagenet import WnidBenchmark
from cliptune.data.benchmarks.sources import Size, drive, mirror
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class ImageNetSketch(WnidBenchmark):
    places = (
        "imagenet-sketch/images",
        "imagenet-sketch/sketch",
        "ImageNet-Sketch/sketch",
        "ImageNet-Sketch",
    )
    size = Size(classes=1000, train=0, val=0, test=50_889)
    gigabytes = 7.6
    sources = (drive("1Mj0i5HBthqH1p_yeXzsg22gZduvgoNeA"), mirror("imagenet-sketch.zip"))
    marker = "n01440764"
