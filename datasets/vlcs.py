"""VLCS (Torralba and Efros 2011), in the layout of Dassl's copy."""

from cliptune.data.base import Split
from cliptune.data.benchmarks.domains import DomainDataset, Listed, in_class_folders
from cliptune.engine import DATASET_REGISTRY

# Its class folders are numbered.
NAMES = {"0": "bird", "1": "car", "2": "chair", "3": "dog", "4": "person"}


@DATASET_REGISTRY.register()
class VLCS(DomainDataset):
    domains = ("caltech", "labelme", "pascal", "sun")
    places = ("VLCS",)
    homepage = "https://drive.google.com/open?id=1r0WL5DDqKfSPp9E3tRENwHaXNs1olLZd"
    class_count, tests_whole_domains = 5, False

    def read_domain(self, domain: str, split: Split) -> Listed:
        return in_class_folders(self.folder / domain.upper() / split.replace("val", "crossval"))

    def class_name(self, folder: str) -> str:
        return NAMES.get(folder, folder)
