"""ImageNet-V2 (Recht et al. 2019), the matched-frequency set: ImageNet's test, collected anew."""

from pathlib import Path

from cliptune.data.benchmarks.imagenet import WnidBenchmark
from cliptune.data.benchmarks.sources import Origin, Size, mirror
from cliptune.data.names import read_wnids
from cliptune.engine import DATASET_REGISTRY
from cliptune.errors import CliptuneError

FOLDER = "imagenetv2-matched-frequency-format-val"


@DATASET_REGISTRY.register()
class ImageNetV2(WnidBenchmark):
    places = (f"imagenetv2/{FOLDER}", FOLDER)
    size = Size(classes=1000, train=0, val=0, test=10_000)
    gigabytes = 1.3
    sources = (
        Origin(
            "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main/"
            "imagenetv2-matched-frequency.tar.gz"
        ),
        mirror("imagenetv2.zip"),
    )

    def wnid_of(self, folder: Path) -> str:
        """The archive numbers its folders; many users have renamed them."""
        wnids = read_wnids("imagenet")
        if not folder.name.isdecimal() or int(folder.name) > len(wnids):
            return folder.name
        if int(folder.name) == len(wnids):
            raise CliptuneError(
                f"{folder} suggests that the classes are counted from 1, which would shift every "
                "label. Number the folders from 0 to 999."
            )
        return wnids[int(folder.name)]
