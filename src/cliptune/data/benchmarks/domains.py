"""Datasets whose classes appear in several domains: a run learns on some and tests on others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cliptune.data.base import SPLITS, DatasetBase, Datum, Split
from cliptune.data.folders.listing import find_images, named_images, subfolders
from cliptune.errors import CliptuneError, some_of, unknown_name
from cliptune.files import read_text

Listed = list[tuple[Path, str]]  # Pictures, each with the name of its class's folder.


def choose_domains(cfg: Any, known: Sequence[str]) -> tuple[list[str], list[str]]:
    """The sources and the targets. Whichever is not given is all the others."""
    sources, targets = (
        list(dict.fromkeys(map(str, getattr(cfg.DATASET, key, ()))))
        for key in ("SOURCE_DOMAINS", "TARGET_DOMAINS")
    )
    if wrong := [name for name in (*sources, *targets) if name not in known]:
        raise unknown_name("domain", wrong[0], known)
    others = [name for name in known if name not in (*sources, *targets)]
    if not targets and not (sources and others):
        raise CliptuneError(f"Give --target-domains one or more of: {', '.join(known)}.")
    return sources or others, targets or others


def domains_in(folder: Path) -> list[str]:
    return [one.name for one in subfolders(folder) if any(named_images(one))]


def in_class_folders(folder: Path) -> Listed:
    return [(path, one.name) for one in subfolders(folder) for path in find_images(one)]


def read_list(file: Path, images: Path) -> list[tuple[Path, int]]:
    """Lines of `DOMAIN/CLASS/picture LABEL`."""
    rows = [line.strip().rpartition(" ") for line in read_text(file).splitlines() if line.strip()]
    if wrong := ["".join(row) for row in rows if not row[2].isdecimal()]:
        raise CliptuneError(
            f"{file} should have a path and a label on each line, not {wrong[0]!r}."
        )
    return [(images / path, int(label)) for path, _, label in rows]


class DomainDataset(DatasetBase):
    """A subclass declares its `domains` and its `places` under the data root, and reads one domain.

    Training and validation images come from the sources, and test images from the targets.
    """

    folder: Path
    places: tuple[str, ...]
    homepage: str
    class_count = 0  # Of the benchmark, as are the test images of each domain.
    test_counts: Sequence[int] = ()
    is_benchmark = True
    tests_whole_domains = True  # Or each domain has a test split of its own.

    def __init__(self, cfg: Any, training: bool | None = None) -> None:
        self.root = self.find_root(cfg.DATASET.ROOT)
        self.source_domains, self.target_domains = choose_domains(cfg, self.domains)
        both = [name for name in self.source_domains if name in self.target_domains]
        if both and self.tests_whole_domains and training is not False:
            raise CliptuneError(
                f"{both[0]} is a source and a target, so {self.name} would test on its training "
                "images. Leave it out of one."
            )
        super().__init__(cfg, training)
        if self.class_count not in (0, found := len(self._all_classnames)):
            self.note(f"{self.name} has {found} classes here, and officially {self.class_count}.")

    def read_domain(self, domain: str, split: Split) -> Listed:
        raise NotImplementedError

    def class_name(self, folder: str) -> str:
        return folder

    def find_root(self, given: str) -> Path:
        root = super().find_root(given)
        if not (found := [root / place for place in self.places if (root / place).is_dir()]):
            raise CliptuneError(
                f"Cannot find {self.name} at {root / self.places[0]}. Correct --root or $DATA, or "
                f"get it from {self.homepage} and put it there."
            )
        self.folder = found[0]
        return root

    def read_classnames(self) -> list[str]:
        listed = (one for domain in self.target_domains for one in self.read_domain(domain, "test"))
        return [self.class_name(name) for name in sorted({name for _, name in listed})]

    def read_split(self, split: Split) -> list[Datum]:
        labels = {_plain(name): label for label, name in enumerate(self._all_classnames)}
        domains, data = self.target_domains if split == "test" else self.source_domains, []
        for number, domain in enumerate(domains):
            listed = self.read_domain(domain, split)
            if odd := {name for _, name in listed if _plain(self.class_name(name)) not in labels}:
                raise CliptuneError(f"Of {self.name}'s domains, {domain} alone has {some_of(odd)}.")
            group = domain if split == "test" and len(domains) > 1 else ""
            data += [
                Datum(str(path), labels[_plain(self.class_name(name))], number, group=group)
                for path, name in listed
            ]
            official = dict(zip(self.domains, self.test_counts, strict=False)).get(domain)
            if split == "test" and official not in (None, len(listed)):
                self.note(f"{domain} has {len(listed):,} images here, and officially {official:,}.")
        return data


class DomainFolder(DomainDataset):
    """A user's own folder of DOMAIN/CLASS/picture. A class is known by its name in any domain."""

    is_benchmark = False

    def find_root(self, given: str) -> Path:
        self.folder = DatasetBase.find_root(self, given)
        if not given or not self.folder.is_dir():
            raise CliptuneError("With domains, give --root a folder of DOMAIN/CLASS/picture.")
        self.domains = domains_in(self.folder)
        return self.folder

    def read_classnames(self) -> list[str]:
        """Those of every domain, so that each is tested among the same classes."""
        names: dict[str, str] = {}
        for domain in self.domains:
            own = domains_in(self.folder / domain)
            is_apart = names and names.keys().isdisjoint(map(_plain, own))
            if not own or is_apart or {name.lower() for name in own} <= {*SPLITS}:
                raise CliptuneError(
                    f"{self.folder / domain} is no domain: it lacks folders that are named after "
                    "the classes. Give --root a folder of DOMAIN/CLASS/picture, and nothing else."
                )
            names = {_plain(name): name for name in own} | names
        return sorted(names.values())

    def read_domain(self, domain: str, split: Split) -> Listed:
        return [] if split == "val" else in_class_folders(self.folder / domain)


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
