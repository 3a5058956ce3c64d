"""The base of every method. It keeps Dassl's contract and hook names."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from yacs.config import CfgNode

from cliptune.adaptation import ViewMaker
from cliptune.adaptation.view_features import ViewEncoder, Views
from cliptune.backbone.preprocessing import centre_pixels
from cliptune.data import DatasetBase, Datum, UnreadableImage
from cliptune.engine.config.settings import Settings
from cliptune.engine.evaluation import results, scoring
from cliptune.engine.evaluation.scoring import Examples, Scored, Skipped
from cliptune.engine.evaluation.tasks import check_tasks, count_stream_batches
from cliptune.engine.run.backbones import BackboneLoader, own_clip, warn_of_ignored_input
from cliptune.engine.run.dataset_source import build_dataset, dataset_class
from cliptune.engine.run.folder import open_run
from cliptune.engine.run.setup import Setup
from cliptune.errors import CliptuneError
from cliptune.features.encoders import EMBEDDING, SECOND, ImageEncoder
from cliptune.features.encoding import gather
from cliptune.features.store import FeatureStore
from cliptune.prompts import Checkpoint, template_features, unit

logger = logging.getLogger(__name__)

# Dassl's engine would call these, and ours does not.
UNCALLED_HOOKS = (
    *("parse_batch_test", "save_model", "resume_model_if_exist", "set_model_mode"),
    *("model_zero_grad", "model_backward", "model_update"),
)


class Trainer(Setup):
    """A method that does not train needs `build_model` and `classify_features`, and nothing else.

    `dataset` and `load_backbone` let a caller supply its own in place of those that `cfg` names.
    """

    def __init__(
        self,
        cfg: CfgNode,
        dataset: DatasetBase | None = None,
        load_backbone: BackboneLoader = own_clip,
    ) -> None:
        ours = dataset is not None or issubclass(dataset_class(cfg), DatasetBase)
        super().__init__(cfg, load_backbone, dataset_is_ours=ours)
        with self.log.recording():
            for hook in filter(lambda name: hasattr(self, name), UNCALLED_HOOKS):
                logger.warning(
                    "%s.%s is a hook of Dassl's that is never called here. Move its work.",
                    self.cfg.TRAINER.NAME,
                    hook,
                )
            check_tasks(self.cfg)
            self.check_cfg(self.cfg)
            if dataset is None:
                self.build_data_loader()
            else:
                self.dataset = dataset
            if self.cfg.TASKS.STREAMS:  # Before the run has a folder, or has trained.
                count_stream_batches(self.cfg.TASKS, len(self.test_items()))
            for name, value in self.automatic_options().items():
                if getattr(self.options, name) is None:
                    self.options = replace(self.options, **{name: value})
            warn_of_ignored_input(self.cfg, self.image_model)
            with self.seeded():
                self.build_model()
            self.load_model(self.cfg.MODEL.INIT_WEIGHTS)

    # What a method writes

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

    @property
    def uses_labels(self) -> bool:
        """Whether it reads the training split."""
        return self.trains

    def build_data_loader(self) -> None:
        self.dataset = build_dataset(self.cfg, self.uses_labels)

    def automatic_options(self) -> dict[str, Any]:
        """Values for the options that are still None. `self.dataset` and `self.clip` are ready."""
        return {}

    def build_model(self) -> None:
        """torch's generator is seeded while this runs."""

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if directory:
            raise CliptuneError(
                f"{type(self).__name__} learns nothing, so it cannot load {directory}. Leave that "
                "out, or choose the method that was trained there, or TPT."
            )

    def classify_features(self, features: Tensor) -> Tensor:
        """The image encoder's output [B, D], not of unit length -> logits [B, C]."""
        raise NotImplementedError

    def learned_encoder(self) -> ImageEncoder | None:
        """From images to features, if the method has changed that, as image prompts do."""
        return None

    # What a method writes if it needs the pixels. It then goes without the feature cache.

    def prepare(self, image: Image.Image) -> Any:
        """What `infer` needs of one image. It runs on a worker thread."""
        return centre_pixels(image, self.image_model.preprocess)

    def infer(self, prepared: Sequence[Any]) -> Tensor:
        """-> logits [B, C]."""
        return self.model_inference(self.image_model.normalize(torch.stack(list(prepared))))

    def model_inference(self, images: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W] -> logits [B, C]."""
        if self._overrides("image_features"):
            return self.classify_features(self.image_features(images))
        return self.classify_features((self.learned_encoder() or self.clip.encode_images)(images))

    # What a method can use

    @torch.no_grad()
    def image_features(self, images: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W] -> unit features [B, D], from the tower as it is."""
        return unit(self.clip.encode_images(images))

    def features_of(self, items: Sequence[Datum]) -> Examples:
        """Batched, cached, and shared out among the processes, which must all call it."""
        encoded = gather(scoring.encode_items(self, items, *self._encoders), len(items))
        labels = torch.tensor([items[at].label for at in encoded.positions], device=self.device)
        skipped = scoring.skip_all(self, items, encoded.unreadable)
        views = Views(encoded.features[EMBEDDING], second=encoded.features.get(SECOND))
        return Examples(views, labels, encoded.positions, skipped)

    @property
    def _encoders(self) -> list[Any]:
        return [self.view_encoder]

    @property
    def test_batch_size(self) -> int:
        return self.cfg.DATALOADER.TEST.BATCH_SIZE

    @cached_property
    def view_maker(self) -> ViewMaker:
        return ViewMaker(self.clip.preprocess, count=1, augmix=False, seed=self.cfg.SEED)

    @cached_property
    def _store(self) -> FeatureStore | None:
        return FeatureStore(self.cfg.CACHE.LIMIT_GB * 1e9) if self.cfg.CACHE.ENABLED else None

    @cached_property
    def view_encoder(self) -> ViewEncoder:
        return ViewEncoder(self.clip, self.view_maker, self._store, self.learned_encoder)

    def encode_wordings(self, templates: Sequence[str] = (), cached: bool = False) -> Tensor:
        """Unit [C, D] of the names in written prompts. By default, those that familiarity is by."""
        templates, cache = (
            templates or [self.dataset.template],
            self._store if cached else None,
        )
        return template_features(self.clip, templates, self.dataset.wordings, cache=cache)

    @property
    def cache_hits(self) -> int:
        return self.view_encoder.hits if "view_encoder" in vars(self) else 0

    def skip(self, datum: Datum, error: UnreadableImage) -> Skipped:
        return scoring.skip(self, datum, error)

    # The front door

    def train(self) -> None:
        if not self.cfg.TEST.NO_TEST:
            self.test()

    def test(self, split: str | None = None) -> float:
        """The accuracy in percent. Results are stored for the split that the config names."""
        with open_run(self, self.own_checkpoints()) as folder:
            if split in (None, self.cfg.TEST.SPLIT):
                return results.finish(self, self.score, folder)["accuracy"]
            return results.measure(self, self.score, folder, str(split))

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        """Classify `items`, a batch at a time."""
        if not self.reads_features_alone:
            read = scoring.read_batches(self, items, self.prepare, self.test_batch_size)
            return scoring.score_batches(read, self.infer)
        encoded = scoring.encode_items(self, items, self.view_encoder, among_ranks=False)
        return scoring.score_features(
            self, items, encoded, lambda views: self.classify_features(views[:, 0])
        )

    @property
    def reads_features_alone(self) -> bool:
        pixel_hooks = ("prepare", "infer", "model_inference", "image_features")
        return self._takes_features and not any(map(self._overrides, pixel_hooks))

    @property
    def _takes_features(self) -> bool:
        return self._overrides("classify_features")

    def _overrides(self, hook: str) -> bool:
        """Whether the method has its own, in place of one of these bases'."""
        return not str(getattr(getattr(self, hook), "__module__", "")).startswith(f"{__package__}.")
