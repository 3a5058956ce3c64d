"""EuroSAT (Helber et al. 2019): land use in satellite pictures."""

from cliptune.data.benchmarks.sources import Origin, Size, drive, mirror
from cliptune.data.benchmarks.split_file import SplitFileBenchmark
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class EuroSAT(SplitFileBenchmark):
    template = "a centered satellite photo of {}."
    places = ("eurosat/2750", "eurosat")
    size = Size(classes=10, train=13_500, val=5_400, test=8_100)
    gigabytes = 0.1
    sources = (
        Origin(
            "https://huggingface.co/datasets/torchgeo/eurosat/resolve/"
            "c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip",
            "md5:c8fa014336c82ac7804f0398fcb19387",
        ),
        mirror("eurosat.zip"),
    )
    split_source = drive("1Ip7yaCWFi0eaOFUGga0lUdVi_DDQth1o")
    split_fingerprint = "513f6e1964f9148a"
