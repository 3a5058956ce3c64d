"""Oxford Flowers 102 (Nilsback and Zisserman 2008)."""

from cliptune.data.benchmarks.sources import Origin, Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class OxfordFlowers(SplitFileBenchmark):
    template = "a photo of a {}, a type of flower."
    places = ("oxford_flowers/jpg", "Flower102/jpg")
    size = Size(classes=102, train=4_093, val=1_633, test=2_463)
    gigabytes = 0.35
    sources = (
        Origin(
            "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz",
            "md5:52808999861908f626f3c1f4e79d11fa",
        ),
        mirror("oxford_flowers.zip"),
    )
    split_source = drive("1Pp0sRXzZFZq15zVOzKjKBu4A9i01nozT")
    split_fingerprint = "c689f9265d2e406a"
