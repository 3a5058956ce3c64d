"""The Describable Textures Dataset (Cimpoi et al. 2014)."""

from cliptune.data.benchmarks.sources import Origin, Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class DescribableTextures(SplitFileBenchmark):
    template = "{} texture."
    places = ("dtd/images", "DTD/images")
    size = Size(classes=47, train=2_820, val=1_128, test=1_692)
    gigabytes = 0.6
    sources = (
        Origin(
            "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",
            "md5:fff73e5086ae6bdbea199a49dfb8a4c1",
        ),
        mirror("dtd.zip"),
    )
    split_source = drive("1u3_QfB467jqHgNXC00UIzbLZRQCg2S7x")
    split_fingerprint = "af4663c049d48fac"
