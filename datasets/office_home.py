"""Office-Home (Venkateswara et al. 2017), in both of Dassl's layouts."""

from cliptune.data.base import Split
from cliptune.data.benchmarks.domains import DomainDataset, Listed, in_class_folders
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class OfficeHome(DomainDataset):
    """Whole domains."""

    domains = ("art", "clipart", "product", "real_world")
    places: tuple[str, ...] = ("office_home",)
    homepage = "http://hemanthdv.org/OfficeHome-Dataset/"
    class_count = 65

    def read_domain(self, domain: str, split: Split) -> Listed:
        return [] if split == "val" else in_class_folders(self.folder / domain)

    def class_name(self, folder: str) -> str:
        return folder.lower()


@DATASET_REGISTRY.register()
class OfficeHomeDG(OfficeHome):
    """Each domain has a `train` and a `val` folder, and a target is tested on both."""

    places = ("office_home_dg",)
    homepage = "https://drive.google.com/open?id=1gkbf_KaxoBws-GWT3XIPZ7BnkqbAxIFa"

    def read_domain(self, domain: str, split: Split) -> Listed:
        parts = ("train", "val") if split == "test" else (split,)
        return [one for part in parts for one in in_class_folders(self.folder / domain / part)]
