"""What a run is made of: settings, data, weights. A trainer is this and its method."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

import torch
from yacs.config import CfgNode

from cliptune import ranks
from cliptune.adaptation.approximation import Approximation
from cliptune.backbone import DEFAULT_BACKBONE, Clip, ImageModel, Precision
from cliptune.backbone.precision import fastest_precision
from cliptune.data import BongardQuery, DatasetBase, Datum
from cliptune.engine.config.options import Options, read_options
from cliptune.engine.config.registry import DATASET_REGISTRY, EVALUATOR_REGISTRY, TRAINER_REGISTRY
from cliptune.engine.config.settings import Settings, resolve_config
from cliptune.errors import CliptuneError
from cliptune.files import digest
from cliptune.progress import logger as package_logger
from cliptune.prompts import Checkpoint
from cliptune.version import __version__

from . import identity
from .backbones import BackboneLoader, refusing_openais_calls
from .dataset_source import seeded_subset, unseen_images

LOG_FILE = "log.txt"


class Setup:
    options: Options
    dataset: DatasetBase
    default_backbone = DEFAULT_BACKBONE
    fixed_settings: ClassVar[Settings] = {}  # They hold whatever the config says.
    # Keys of its authors' config files, or their beginnings, and the options that they stand for.
    authors_keys: ClassVar[dict[str, str]] = {}
    # Options by dataset, which its authors' train.py lays over their config files.
    authors_table: ClassVar[dict[str, Settings]] = {}
    revision = 1  # A trainer raises it when the same settings come to give other results.
    trains = False
    can_approximate = False
    solves_tasks = False  # Bongard tasks, in place of classifying single images.
    evaluation = "independent"  # Or "stream" or "whole_set", where test images affect each other.

    def __init__(self, cfg: CfgNode, load_backbone: BackboneLoader, dataset_is_ours: bool) -> None:
        self.overwrite = False
        self.results: dict[str, Any] | None = None
        self.started_from: list[Checkpoint] = []
        self.log = RunLog()
        self._load_backbone = load_backbone
        self._unseen: dict[tuple[Any, ...], list[Datum]] = {}
        with self.log.recording():
            self.cfg = cfg = resolve_config(cfg, type(self), dataset_is_ours)
            self.options = read_options(type(self), cfg)
            EVALUATOR_REGISTRY.get(cfg.TEST.EVALUATOR)  # A typo should fail before the work.
            self.device = ranks.own_device(cfg.USE_CUDA, cfg.DEVICE)
            self.approximation, asked = self._approximation(), self.options.PREC
            if self.approximation and cfg.APPROXIMATE.FASTEST_PREC and asked == "fp32":
                asked = fastest_precision(self.device)
            self.precision = Precision.choose(asked, self.device)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, 'options', '')})"

    def _approximation(self) -> Approximation | None:
        if self.cfg.APPROXIMATE.ENABLED and not self.can_approximate:
            raise CliptuneError(
                f"{type(self).__name__} does not adapt to each picture from many views, so there "
                "is nothing to approximate. Leave --approximate out."
            )
        return Approximation(self.cfg.APPROXIMATE.CAUTION) if self.cfg.APPROXIMATE.ENABLED else None

    @cached_property
    def clip(self) -> Clip:
        """This trainer's own, to hook or edit as it likes."""
        clip = self._load_backbone(self.cfg, self.precision)
        is_plugin = identity.of_trainer(type(self))[identity.SOURCE]
        return refusing_openais_calls(clip) if is_plugin else clip

    @property
    def image_model(self) -> ImageModel:
        return self.clip

    @contextmanager
    def seeded(self, offset: int = 0) -> Iterator[None]:
        """Seeds torch's generators, and afterwards gives the caller's state back."""
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.cfg.SEED + 1_000_003 * offset)
            yield

    @property
    def cache_hits(self) -> int:
        """How many images' features have come from the cache."""
        return 0

    def own_checkpoints(self) -> list[Path]:
        """The files in the run folder that `test` relies on."""
        return []

    def task_solver(self, items: Sequence[Datum]) -> Any:
        """For a method whose test images affect each other: the `Solver` of tasks of these."""
        raise CliptuneError(
            f"{type(self).__name__} cannot run the TASKS. Leave them out, or derive it from "
            "OnlineTrainer or TransductiveTrainer."
        )

    def test_items(self, split: str | None = None) -> list[Datum]:
        items = self._unseen_images(split or self.cfg.TEST.SPLIT)
        has_tasks = isinstance(items[0], BongardQuery) or self.cfg.DATASET.BONGARD_TASKS > 0
        if has_tasks != self.solves_tasks:
            raise CliptuneError(
                f"{type(self).__name__} cannot run on {self.dataset.name}: Bongard tasks and "
                "single images need different methods. `cliptune list` shows them, and "
                "DATASET.BONGARD_TASKS 100 draws tasks from single images."
            )
        return seeded_subset(items, self.cfg.TEST.MAX_SAMPLES, self.cfg.SEED)

    def _unseen_images(self, split: str) -> list[Datum]:
        key = split, *(checkpoint.digest for checkpoint in self.started_from)
        if key not in self._unseen:
            self._unseen[key] = unseen_images(self.dataset, split, self.started_from)
        return self._unseen[key]

    def identity(self) -> dict[str, Any]:
        """Everything that decides the results. A run folder is refused if any of it differs."""
        return {
            **identity.of_settings(self.cfg, self.options),
            "the precision": self.precision.name,
            "the checkpoint's digest": [checkpoint.digest for checkpoint in self.started_from],
            identity.BACKBONE: self.image_model.fingerprint[:16],
            **identity.of_trainer(type(self)),
            "the digest of the class names": digest(map("\t".join, self.dataset.wordings)),
            identity.TEST_IMAGES: identity.images_digest(self.dataset, self.test_items()),
        }

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        """What results.json says beside the metrics."""
        cfg, dataset = self.cfg, self.dataset
        tested, whole = len(self.test_items()), len(self._unseen_images(cfg.TEST.SPLIT))
        notes = list(dataset.notes)
        if tested < whole:
            notes.append(f"A random {tested:,} of the {whole:,} images were tested.")
        if skipped:
            notes.append(f"Skipped, because an image could not be read: {len(skipped):,}.")
        if self.approximation:
            notes.append("Approximate: work was spent only where the answer was in doubt.")
        if self.precision.approximate:
            notes.append(f"Approximate: the encoders ran in {self.precision.name}.")
        files = {
            "trainer": TRAINER_REGISTRY.overriding_file(cfg.TRAINER.NAME),
            "dataset": DATASET_REGISTRY.overriding_file(cfg.DATASET.NAME),
        }
        domains = {"source": list(dataset.source_domains), "target": list(dataset.target_domains)}
        plugins = {kind: file for kind, file in files.items() if file}
        return {
            "trainer": cfg.TRAINER.NAME,
            "dataset": cfg.DATASET.NAME,
            **({"plugins": plugins} if plugins else {}),
            **({"domains": domains} if dataset.target_domains else {}),
            "backbone": cfg.MODEL.BACKBONE.NAME,
            "seed": cfg.SEED,
            "split": cfg.TEST.SPLIT,
            "classes": cfg.DATASET.SUBSAMPLE_CLASSES,
            "num_classes": dataset.num_classes,
            "labels": dataset.shown_labels,
            "names": dataset.wordings,
            "imagenet_indices": dataset.imagenet_indices,
            "root": str(dataset.root),
            "evaluation": self.evaluation,
            "shots": None,
            "epochs": None,
            "options": asdict(self.options),
            "precision": self.precision.name,
            "approximate": self.precision.approximate or bool(self.approximation),
            "official_data": dataset.official and not skipped,
            "max_samples": tested if tested < whole else None,
            **({"drawn_from": whole} if tested < whole else {}),
            "notes": notes,
            "skipped": skipped,
            "started_from": [
                {
                    "path": str(checkpoint.path),
                    "trainer": checkpoint.metadata.get("trainer"),
                    "epoch": checkpoint.epoch,
                    "official_data": checkpoint.metadata.get("official_data"),
                }
                for checkpoint in self.started_from
            ],
            "device": self.device.type,
            "versions": {
                "cliptune": __version__,
                **{name: metadata.version(name) for name in ("torch", "open_clip_torch", "pillow")},
            },
        }


class RunLog(logging.Handler):
    """log.txt. It holds messages until the run has a folder: building a trainer writes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[str] = []
        self._path: Path | None = None

    @contextmanager
    def recording(self, folder: Path | None = None) -> Iterator[None]:
        # Dassl's setup_logger has the same file open, and copies stdout into it.
        host_logs = type(sys.stdout).__module__.startswith("dassl.")
        self._path = folder / LOG_FILE if folder and not host_logs else None
        package_logger.addHandler(self)
        try:
            yield
        finally:
            package_logger.removeHandler(self)
            self._path = None

    def emit(self, record: logging.LogRecord) -> None:
        self.write(record.getMessage())

    def write(self, text: str) -> None:
        self._waiting.append(f"{text}\n")
        if self._path:
            # A full disk is reported by the writes that matter.
            with suppress(OSError), self._path.open("ab") as file:
                file.write("".join(self._waiting).encode(errors="backslashreplace"))
            self._waiting.clear()
