"""Stanford Cars (Krause et al. 2013). Its own links are dead."""

from cliptune.data.benchmarks.sources import Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class StanfordCars(SplitFileBenchmark):
    places = ("stanford_cars", "StanfordCars")
    size = Size(classes=196, train=6_509, val=1_635, test=8_041)
    gigabytes = 2
    sources = (
        mirror(
            "stanford_cars.zip",
            "sha256:50812812f33534ef2906b992762f96e8a5bb57b0eedc53800e91b7ed599abf8e",
        ),
    )
    split_source = drive("1ObCFbaAgVu0I-k_Au-gIUcefirdAuizT")
    split_fingerprint = "79c6ad5b98c4ee1b"
