"""Oxford-IIIT Pet (Parkhi et al. 2012): breeds of cats and dogs."""

from cliptune.data.benchmarks.sources import Origin, Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class OxfordPets(SplitFileBenchmark):
    template = "a photo of a {}, a type of pet."
    places = ("oxford_pets/images", "OxfordPets")
    size = Size(classes=37, train=2_944, val=736, test=3_669)
    gigabytes = 0.8
    sources = (
        Origin(
            "https://www.robots.ox.ac.uk/~vgg/data/pets/data/images.tar.gz",
            "md5:5c4f3ee8e5d25df40f4fd59a7f44e54c",
        ),
        mirror("oxford_pets.zip"),
    )
    split_source = drive("1501r8Ber4nNKvmlFVQZ8SeUHTcdTTEqs")
    split_fingerprint = "913b0d82ec5aa66a"
