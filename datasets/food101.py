"""Food-101 (Bossard et al. 2014)."""

from cliptune.data.benchmarks.sources import Origin, Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class Food101(SplitFileBenchmark):
    template = "a photo of {}, a type of food."
    places = ("food-101/images", "Food101/images")
    size = Size(classes=101, train=50_500, val=20_200, test=30_300)
    gigabytes = 4.99
    sources = (
        Origin(
            "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz",
            "md5:85eeb15f3717b99a5da872d97d918f87",
        ),
        mirror("food101.zip"),
    )
    split_source = drive("1QK0tGi096I0Ba6kggatX1ee6dJFIcEJl")
