"""DomainNet (Peng et al. 2019), with its cleaned lists in `splits/`."""

from pathlib import Path

from cliptune.data.base import Split
from cliptune.data.benchmarks.domains import DomainDataset, Listed, read_list
from cliptune.engine import DATASET_REGISTRY


@DATASET_REGISTRY.register()
class DomainNet(DomainDataset):
    domains = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
    places = ("domainnet",)
    homepage = "http://ai.bu.edu/M3SDA/"
    class_count, tests_whole_domains = 345, False

    def _list(self, domain: str, split: Split) -> list[tuple[Path, int]]:
        """As in Dassl, the sources' test lists serve for validation."""
        name = "train" if split == "train" else "test"
        return read_list(self.folder / "splits" / f"{domain}_{name}.txt", self.folder)

    def read_classnames(self) -> list[str]:
        """In the lists' order, and from all of them, as one domain may lack a class."""
        domains = [one for one in self.domains if (self.folder / one).is_dir()]
        rows = (row for domain in domains for row in self._list(domain, "test"))
        return [name for _, name in sorted({(label, path.parent.name) for path, label in rows})]

    def read_domain(self, domain: str, split: Split) -> Listed:
        return [(path, path.parent.name) for path, _ in self._list(domain, split)]
