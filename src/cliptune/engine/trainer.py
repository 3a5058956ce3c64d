"""The base of every method. It keeps Dassl's contract and hook names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor
from yacs.config import CfgNode

from cliptune.adaptation.crops import centre_pixels
from cliptune.backbone import DEFAULT_BACKBONE, Clip, ImageModel, Precision
from cliptune.data import BongardQuery, DatasetBase, Datum, UnreadableImage
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import Checkpoint
from cliptune.prompts.encoder import unit

from . import provenance, ranks
from .backbones import BackboneLoader, shared_clip, warn_of_ignored_input
from .config import Settings, complete
from .dataset_source import build_dataset, dataset_class
from .evaluation import Scored, Skipped, relative_path, with_skipping_advice
from .options import Options, read_options, section_name
from .prefetch import batches, prefetch
from .registry import EVALUATOR_REGISTRY
from .run import open_run
from .run_log import RunLog
from .selection import seeded_subset, unseen_images


class Trainer:
    """A method that does not train needs `build_model` and `model_inference`, and nothing else.

    `dataset` and `load_backbone` let a caller supply its own in place of those that `cfg` names.
    """

    options: Options
    default_backbone = DEFAULT_BACKBONE
    fixed_settings: ClassVar[Settings] = {}  # They hold whatever the config says.
    trains = False
    solves_tasks = False  # Bongard tasks, in place of classifying single images.

    def __init__(
        self,
        cfg: CfgNode,
        dataset: DatasetBase | None = None,
        load_backbone: BackboneLoader = shared_clip,
    ) -> None:
        self.overwrite = False
        self.results: dict[str, Any] | None = None
        self.started_from: list[Checkpoint] = []
        self._load_backbone = load_backbone
        self.log = RunLog()
        with self.log.recording():
            ours = dataset is not None or issubclass(dataset_class(cfg), DatasetBase)
            self.cfg = cfg = complete(cfg, type(self), dataset_is_ours=ours)
            self.options = read_options(type(self), cfg.TRAINER[section_name(type(self))])
            self.check_cfg(cfg)
            EVALUATOR_REGISTRY.get(cfg.TEST.EVALUATOR)  # A typo should fail before the work.
            self.device = ranks.own_device(cfg.USE_CUDA)
            self.precision = Precision.choose(self.options.PREC, self.device)
            if dataset is None:
                self.build_data_loader()
            else:
                self.dataset = dataset
            for name, value in self.automatic_options().items():
                if getattr(self.options, name) is None:
                    self.options = replace(self.options, **{name: value})
            warn_of_ignored_input(cfg, self.image_model)
            with self.seeded():
                self.build_model()
            self.load_model(cfg.MODEL.INIT_WEIGHTS)

    # Hooks

    @classmethod
    def recipe(cls, settings: Settings) -> Settings:
        """The published settings, used without --config-file. `settings` has the user's choices."""
        return {}

    @classmethod
    def options_of(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """The options under which this trainer can load `checkpoint`."""
        return {}

    def check_cfg(self, cfg: CfgNode) -> None:
        """Refuse settings that the method cannot honour."""

    def build_data_loader(self) -> None:
        self.dataset = build_dataset(self.cfg, self.trains)

    def automatic_options(self) -> dict[str, Any]:
        """Values for the options that are still None. `self.dataset` is ready."""
        return {}

    def build_model(self) -> None:
        """torch's generator is seeded while this runs."""

    def model_inference(self, images: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W] -> logits [B, C]."""
        raise NotImplementedError

    def prepare(self, image: Image.Image) -> Any:
        """What `infer` needs of one image. It runs on a worker thread."""
        return centre_pixels(image, self.image_model.preprocess)

    def infer(self, prepared: Sequence[Any]) -> Tensor:
        """-> logits [B, C]."""
        return self.model_inference(self.image_model.normalize(torch.stack(list(prepared))))

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if directory:
            raise CliptuneError(
                f"{type(self).__name__} learns nothing, so it cannot load {directory}. Leave that "
                "out, or choose the method that was trained there, or TPT."
            )

    # What a method can use

    @cached_property
    def clip(self) -> Clip:
        return self._load_backbone(self.cfg, self.precision)

    @property
    def image_model(self) -> ImageModel:
        return self.clip

    @property
    def test_batch_size(self) -> int:
        return self.cfg.DATALOADER.TEST.BATCH_SIZE

    @torch.no_grad()
    def image_features(self, images: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W] -> unit features [B, D]."""
        return unit(self.clip.encode_images(images))

    @contextmanager
    def seeded(self, offset: int = 0) -> Iterator[None]:
        """Seeds torch's generators, and afterwards gives the caller's state back."""
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.cfg.SEED + 1_000_003 * offset)
            yield

    # Running

    def train(self) -> None:
        if not self.cfg.TEST.NO_TEST:
            self.test()

    def test(self, split: str | None = None) -> float:
        """The accuracy in percent. Results are stored for the split that the config names."""
        with open_run(self, self.own_checkpoints()) as run:
            if split in (None, self.cfg.TEST.SPLIT):
                return run.finish()["accuracy"]
            return run.measure(str(split))

    def own_checkpoints(self) -> list[Path]:
        """The files in the run folder that `test` relies on."""
        return []

    def test_items(self, split: str | None = None) -> list[Datum]:
        items = unseen_images(self.dataset, split or self.cfg.TEST.SPLIT, self.started_from)
        if isinstance(items[0], BongardQuery) != self.solves_tasks:
            raise CliptuneError(
                f"{type(self).__name__} cannot run on {self.dataset.name}: Bongard tasks and "
                "single images need different methods. `cliptune list` shows them."
            )
        return seeded_subset(items, self.cfg.TEST.MAX_SAMPLES, self.cfg.SEED)

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        """Classify `items`, a batch at a time."""

        def load(datum: Datum) -> Any:
            try:
                return self.prepare(self.dataset.read(datum))
            except UnreadableImage as error:
                return self.skip(datum, error)

        loaded = prefetch(load, items, self.cfg.DATALOADER.NUM_WORKERS, self.test_batch_size)
        for batch in batches(enumerate(loaded), self.test_batch_size):
            yield from (outcome for _, outcome in batch if isinstance(outcome, Skipped))
            if ready := {at: outcome for at, outcome in batch if not isinstance(outcome, Skipped)}:
                with torch.no_grad():
                    logits = self.infer(list(ready.values()))
                yield Scored(list(ready), logits)

    def skip(self, datum: Datum, error: UnreadableImage) -> Skipped:
        if not self.cfg.DATASET.SKIP_UNREADABLE:
            raise with_skipping_advice(error) from error
        return Skipped(relative_path(self.dataset, datum), str(error))

    def identity(self) -> dict[str, Any]:
        """Everything that decides the results. A run folder is refused if any of it differs."""
        return provenance.identity(self)

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        """What results.json says beside the metrics."""
        return provenance.description(self, skipped)
