"""UCF101 (Soomro et al. 2012): the middle frame of each video of an action."""

import re

from cliptune.data.base import Datum
from cliptune.data.benchmarks.sources import Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class UCF101(SplitFileBenchmark):
    template = "a photo of a person doing {}."
    places = ("ucf101/UCF-101-midframes", "UCF101")
    size = Size(classes=101, train=7_639, val=1_898, test=3_783)
    gigabytes = 0.14
    sources = (
        drive("10Jqome3vtUA2keJkNanAiFpgbyC9Hc2O"),
        mirror(
            "ucf101.zip", "sha256:2fe1bd40e64408d02ff173badf744da557033ae6c75dd4ea51519366551f3ae6"
        ),
    )
    split_source = drive("1I0S0q91hJfsV9Gf4xDIjgDq4AqBNJb1y")
    split_fingerprint = "f8c863a9e9ac2eb5"

    def scene_of(self, datum: Datum) -> str:
        """v_Archery_g01_c02.jpg is the second clip of that action's first film."""
        return re.sub(r"_c\d+\.\w+$", "", datum.impath)
