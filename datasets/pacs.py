"""PACS (Li et al. 2017), with the split files of Dassl's copy where they are there."""

from cliptune.data.base import Split
from cliptune.data.benchmarks.domains import DomainDataset, Listed, in_class_folders, read_list
from cliptune.engine import DATASET_REGISTRY

DAMAGED = "sketch/dog/n02103406_4068-1.png"  # Dassl leaves it out.
LISTS = {"train": ["train"], "val": ["crossval"], "test": ["train", "crossval"]}


@DATASET_REGISTRY.register()
class PACS(DomainDataset):
    domains = ("art_painting", "cartoon", "photo", "sketch")
    places = ("pacs/images", "pacs", "PACS")
    homepage = "https://drive.google.com/open?id=1m4X4fROCCXMO0lRLrr6Zz9Vb3974NWhE"
    class_count, test_counts = 7, (2_048, 2_344, 1_670, 3_928)

    def read_domain(self, domain: str, split: Split) -> Listed:
        if (lists := self.root / "pacs/splits").is_dir():
            files = (lists / f"{domain}_{name}_kfold.txt" for name in LISTS[split])
            paths = (path for file in files for path, _ in read_list(file, self.folder))
            listed = [(path, path.parent.name) for path in paths]
        else:
            self.note("PACS has no split files here, so whole domains are learned from.")
            listed = [] if split == "val" else in_class_folders(self.folder / domain)
        return [one for one in listed if one[0] != self.folder / DAMAGED]
