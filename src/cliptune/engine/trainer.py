"""The base of every method. It keeps Dassl's contract and hook names."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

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
from cliptune.report.runs import RESULTS_FILE, read_results, write_predictions, write_results

from . import provenance, ranks
from .backbones import BackboneLoader, shared_clip, warn_of_ignored_input
from .config import Settings, complete
from .dataset_source import build_dataset, dataset_class
from .evaluation import (
    Scored,
    Skipped,
    relative_path,
    score_remaining,
    summarize,
    with_skipping_advice,
)
from .journal import Journal
from .options import Options, read_options, section_name
from .prefetch import batches, prefetch
from .registry import EVALUATOR_REGISTRY
from .run_folder import PROGRESS_FOLDER, RunFolder
from .run_log import RunLog, result_lines

logger = logging.getLogger(__name__)


class Trainer:
    """A method that does not train needs `build_model` and `model_inference`, and nothing else.

    `dataset` and `load_backbone` let a caller supply its own in place of those that `cfg` names.
    """

    options: Options
    default_backbone = DEFAULT_BACKBONE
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
        self._log = RunLog()
        with self._log.recording():
            ours = dataset is not None or issubclass(dataset_class(cfg), DatasetBase)
            self.cfg = cfg = complete(cfg, type(self), dataset_is_ours=ours)
            self.options = read_options(type(self), cfg.TRAINER[section_name(type(self))])
            self.check_cfg(cfg)
            EVALUATOR_REGISTRY.get(
                cfg.TEST.EVALUATOR
            )  # A mistyped name should fail before the work.
            self.device = ranks.own_device(cfg.USE_CUDA)
            self.precision = Precision.choose(self.options.PREC, self.device)
            if dataset is None:
                self.build_data_loader()
            else:
                self.dataset = dataset
            automatic = self.automatic_options().items()
            unset = {
                name: value for name, value in automatic if getattr(self.options, name) is None
            }
            self.options = replace(self.options, **unset)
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

    def build_on(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Record the prompts that the method starts from, and keep their training images out.

        A user's folder without splits is tested whole, unless one of these was trained on it.
        """
        self.started_from = list(checkpoints)
        held_out = {
            checkpoint.about.get("held_out")
            for checkpoint in checkpoints
            if checkpoint.about.get("dataset") == self.dataset.name
        }
        if any(held_out) and self.dataset.training is False:
            with suppress(CliptuneError):  # It cannot be split, so it is some other folder.
                as_in_training = build_dataset(self.cfg, training=True)
                if provenance.held_out_digest(as_in_training) in held_out:
                    self.dataset = as_in_training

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
        with self.run_folder(reads=self.own_checkpoints()) as folder:
            if split in (None, self.cfg.TEST.SPLIT):
                return self.finish(folder)["accuracy"]
            return self.measure(folder, str(split))

    def own_checkpoints(self) -> list[Path]:
        """The files in the run folder that `test` relies on."""
        return []

    def test_items(self, split: str | None = None) -> list[Datum]:
        split = split or self.cfg.TEST.SPLIT
        items = self.dataset.val if split == "val" else self.dataset.test
        if not items:
            raise CliptuneError(
                f"{self.dataset.name} has no validation images. Leave TEST.SPLIT and "
                "TEST.FINAL_MODEL at their defaults."
            )
        if isinstance(items[0], BongardQuery) != self.solves_tasks:
            raise CliptuneError(
                f"{type(self).__name__} cannot run on {self.dataset.name}: Bongard tasks and "
                "single images need different methods. `cliptune list` shows them."
            )
        if 0 < (most := self.cfg.TEST.MAX_SAMPLES) < len(items):
            chosen = random.Random(self.cfg.SEED).sample(range(len(items)), most)
            return [items[index] for index in sorted(chosen)]
        return items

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

    @contextmanager
    def run_folder(self, reads: Sequence[Path] = ()) -> Iterator[Path]:
        inputs = [*reads, *(checkpoint.path for checkpoint in self.started_from)]
        folder = RunFolder(self.cfg, self.identity(), inputs)
        with ranks.together(self.device), folder.claimed(self.overwrite):
            self.overwrite = False
            with self._log.recording(folder.path if ranks.is_first() else None):
                logger.info("The run folder is %s.", folder.path)
                yield folder.path

    def measure(self, folder: Path, split: str) -> float:
        """The accuracy on a split, leaving nothing behind."""
        items, journal = self.test_items(split), self._journal(folder, "scratch")
        ranks.on_first(journal.delete)
        score_remaining(self.score, items, journal)
        metrics = ranks.on_first(lambda: summarize(self.cfg, self.dataset, items, journal)[0])
        ranks.on_first(journal.delete)
        return metrics["accuracy"]

    def finish(self, folder: Path) -> dict[str, Any]:
        """Evaluate, unless the folder has its results already, and report them."""
        if ranks.on_first((folder / RESULTS_FILE).exists):
            logger.info("This run has finished before. --overwrite runs it again.")
        else:
            self._evaluate(folder)
        self.results = results = ranks.on_first(lambda: read_results(folder))
        ranks.on_first(self._journal(folder, "").delete)
        lines = result_lines(results, self.cfg.TEST.PER_CLASS_RESULT)
        self._log.write(lines)
        if self.cfg.VERBOSE and ranks.is_first():
            print(lines)
        return results

    def _evaluate(self, folder: Path) -> None:
        started = time.monotonic()
        items, journal = self.test_items(), self._journal(folder, self.cfg.TEST.SPLIT)
        resumed, skipped = score_remaining(self.score, items, journal)

        def store() -> None:
            metrics, predictions = summarize(self.cfg, self.dataset, items, journal)
            work = {"resumed": resumed, "seconds": round(time.monotonic() - started, 3)}
            write_predictions(folder, predictions)
            write_results(folder, metrics | self.describe(skipped) | work)

        ranks.on_first(store)

    def _journal(self, folder: Path, name: str) -> Journal:
        return Journal(folder / PROGRESS_FOLDER / name, self.dataset.num_classes)
