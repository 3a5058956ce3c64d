"""The dataset that a config names, ours or Dassl's, and which of its images a run tests on."""

import inspect
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from yacs.config import CfgNode

from cliptune.data import DatasetBase, Datum, read_image
from cliptune.data.benchmarks.corruptions import corrupt_split
from cliptune.data.benchmarks.cue import add_cues
from cliptune.data.benchmarks.domains import DomainFolder, choose_domains
from cliptune.dotted import flatten
from cliptune.engine.config.registry import DATASET_REGISTRY
from cliptune.engine.config.repository import repository_of
from cliptune.engine.config.settings import Settings, set_keys
from cliptune.errors import CliptuneError
from cliptune.files import data_root
from cliptune.prompts.checkpoints import Checkpoint, name_digest, training_signatures


def dataset_class(cfg: CfgNode) -> type:
    if not cfg.DATASET.NAME:
        raise CliptuneError(
            "No dataset was named. Give --dataset-config-file; `cliptune list` shows them."
        )
    kind = DATASET_REGISTRY.get(cfg.DATASET.NAME)
    if not (cfg.DATASET.get("SOURCE_DOMAINS") or cfg.DATASET.get("TARGET_DOMAINS")):
        return kind
    if not issubclass(kind, DatasetBase) or kind.domains:
        return kind
    if cfg.DATASET.NAME == "Folder":
        return DomainFolder
    raise CliptuneError(
        f"{cfg.DATASET.NAME} has no domains. Leave out DATASET.SOURCE_DOMAINS and TARGET_DOMAINS."
    )


def build_dataset(cfg: CfgNode, training: bool) -> DatasetBase:
    kind = dataset_class(cfg)
    dataset = kind(cfg, training) if issubclass(kind, DatasetBase) else _DasslDataset(kind, cfg)
    if cfg.DATASET.get("CUE"):
        if cfg.TEST.SPLIT != "test":
            raise CliptuneError("DATASET.CUE is for the test split. Leave TEST.SPLIT out.")
        add_cues(dataset)
    if corruption := cfg.DATASET.get("CORRUPTION"):
        corrupt_split(dataset, cfg.TEST.SPLIT, corruption)
    return dataset


class _DasslDataset(DatasetBase):
    """Only some Dassl datasets draw shots or halve the classes. For the others it is done here.

    On Dassl itself none does, as they would keep their shots in pickles.
    """

    def __init__(self, kind: type, cfg: CfgNode) -> None:
        whole = {"DATASET.NUM_SHOTS": -1, "DATASET.SUBSAMPLE_CLASSES": "all"}
        theirs: Settings = {"DATASET.ROOT": str(data_root(cfg.DATASET.ROOT))}
        done_there = {}
        if DATASET_REGISTRY.overriding_file(kind.__name__):
            code = Path(inspect.getfile(kind.__init__)).read_text("utf-8", "replace")  # type: ignore[misc]
            done_there = {key: value for key, value in whole.items() if key in code}
            theirs = repository_of(kind).added_settings(kind) | flatten(cfg) | theirs
        theirs |= {key: value for key, value in whole.items() if key not in done_there}
        chosen = cfg.DATASET.SOURCE_DOMAINS, cfg.DATASET.TARGET_DOMAINS
        if any(chosen) and not all(chosen) and (known := getattr(kind, "domains", ())):
            chosen = choose_domains(cfg, known)
        self.source_domains, self.target_domains = chosen
        theirs |= {"DATASET.SOURCE_DOMAINS": chosen[0], "DATASET.TARGET_DOMAINS": chosen[1]}
        for ours in DATASET_REGISTRY.own_classes():  # Our trainers keep their wording for it.
            if ours.__name__ == kind.__name__:
                self.template = getattr(ours, "template", self.template)
        state = random.getstate()
        random.seed(cfg.SEED)  # They split with the global generator.
        try:
            self._source: Any = kind(set_keys(cfg.clone(), theirs))
        finally:
            random.setstate(state)
        super().__init__(set_keys(cfg.clone(), done_there), training=True)

    def __getattr__(self, name: str) -> Any:
        """Its repository's trainer may read more of it."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)

    @property
    def name(self) -> str:
        return type(self._source).__name__

    def read_classnames(self) -> list[str]:
        names = self._source.lab2cname
        labels = range(self._source.num_classes)
        if nameless := [label for label in labels if not names.get(label)]:
            raise CliptuneError(
                f"{self.name} has no class name for the label {nameless[0]}, and CLIP needs "
                "names. Give each training Datum a classname."
            )
        return [names[label] for label in labels]

    def read_split(self, split: str) -> Sequence[Datum]:
        data = getattr(self._source, "train_x" if split == "train" else split) or []
        return [Datum(datum.impath, datum.label, datum.domain) for datum in data]

    def read(self, datum: Datum) -> Image.Image:
        return read_image(datum.impath, as_displayed=False)


def signatures(dataset: DatasetBase, items: Iterable[Datum]) -> list[str]:
    files = () if dataset.is_benchmark else (Path(datum.impath) for datum in items)
    return training_signatures(files)


def unseen_images(dataset: DatasetBase, split: str, loaded: Sequence[Checkpoint]) -> list[Datum]:
    """The split, less what the loaded prompts were trained on: a folder may have no splits."""
    items = dataset.val if split == "val" else dataset.test
    if not items:
        raise CliptuneError(
            f"{dataset.name} has no validation images. Leave TEST.SPLIT and TEST.FINAL_MODEL at "
            "their defaults."
        )
    for checkpoint in loaded:  # Only the trainer Auto reads a head's, and it heeds the offsets.
        checkpoint.check_has_no_decision(checkpoint.metadata.get("trainer") == "Auto")
    seen = {mark for checkpoint in loaded for mark in checkpoint.metadata.get("trained_on", ())}
    if not seen:
        return items
    names = {mark.partition(" ")[0] for mark in seen}
    unseen = [
        datum
        for datum in items
        if name_digest(Path(datum.impath)) not in names
        or seen.isdisjoint(signatures(dataset, [datum]))
    ]
    if not unseen:
        raise CliptuneError("The prompt was trained on every one of these images. Test on others.")
    if left_out := len(items) - len(unseen):
        dataset.note(f"Not tested, as the prompt was trained on them: {left_out:,}.")
    return unseen


def seeded_subset(items: list[Datum], count: int, seed: int) -> list[Datum]:
    if not 0 < count < len(items):
        return items
    return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), count))]
