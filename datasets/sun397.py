"""SUN397 (Xiao et al. 2010): scenes. Its own links are dead."""

from cliptune.data.benchmarks.sources import Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class SUN397(SplitFileBenchmark):
    places = ("sun397/SUN397", "SUN397")
    size = Size(classes=397, train=15_880, val=3_970, test=19_850)
    gigabytes = 39
    sources = (
        mirror(
            "sun397.zip", "sha256:ce6dee6685c9f1d592c8297e193dde885aa9c50d008fd998a38ccc57a3dda722"
        ),
    )
    split_source = drive("1y2RD81BYuiyvebdN-JymPfyWYcd8_MUq")
