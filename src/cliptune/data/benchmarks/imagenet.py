"""Benchmarks with a folder for each of ImageNet's classes, or for some of them."""

import logging
from pathlib import Path

from cliptune.data.base import Datum, Split
from cliptune.data.folders.listing import named_images, subfolders
from cliptune.data.names import read_wnids
from cliptune.errors import CliptuneError, some_of

from .benchmark import Benchmark

logger = logging.getLogger(__name__)


class WnidBenchmark(Benchmark):
    """A label follows from its folder's name, so a stray or missing folder shifts no other."""

    family = "imagenet_shift"
    can_train = False
    wnid_list = "imagenet"

    @property
    def imagenet_indices(self) -> list[int]:
        indices = self._all_indices()
        return [indices[label] for label in self._kept_labels]

    def read_classnames(self) -> list[str]:
        from open_clip import IMAGENET_CLASSNAMES  # Slow: it imports torch.

        return [IMAGENET_CLASSNAMES[index] for index in self._all_indices()]

    def read_split(self, split: Split) -> list[Datum]:
        return self.read_class_folders(self.folder) if split == "test" else []

    def wnid_of(self, folder: Path) -> str:
        return folder.name

    def layout_advice(self) -> str:
        example = read_wnids(self.wnid_list)[0]
        return f"The images must lie in one folder a class, named by WordNet id, such as {example}."

    def read_class_folders(self, parent: Path) -> list[Datum]:
        labels = {wnid: label for label, wnid in enumerate(read_wnids(self.wnid_list))}
        folders: dict[int, Path] = {}
        strays = []
        for folder in subfolders(parent):
            label = labels.get(self.wnid_of(folder))
            if label is None:
                strays.append(folder.name)
            elif folders.setdefault(label, folder) != folder:
                raise CliptuneError(f"{folders[label]} and {folder} are one class. Remove either.")
        if not folders:
            raise CliptuneError(
                f"{parent} has no class folders of {self.name}. {self.layout_advice()}"
            )
        if strays:
            logger.warning("Not classes of %s, so left out: %s.", self.name, some_of(strays))

        data = [
            Datum(path, label, 0, self._all_classnames[label])
            for label in sorted(folders)
            for path in named_images(folders[label])
        ]
        present = {datum.label for datum in data}
        if missing := [wnid for wnid, label in labels.items() if label not in present]:
            self.note(
                f"{parent.relative_to(self.root)} has no images of {len(missing):,} of "
                f"{self.name}'s {len(labels):,} classes: {some_of(missing)}."
            )
        return data

    def _all_indices(self) -> list[int]:
        indices = {wnid: index for index, wnid in enumerate(read_wnids("imagenet"))}
        return [indices[wnid] for wnid in read_wnids(self.wnid_list)]
