"""Any trainer of the engine's as a classifier."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
from torch import Tensor

from cliptune.backbone import ImageModel
from cliptune.data import UnreadableImage
from cliptune.data.collection import Collection
from cliptune.data.pictures import Picture
from cliptune.data.viewing import Viewed, Viewing
from cliptune.engine import AdaptiveTrainer, OnlineTrainer, ViewOptions
from cliptune.engine.bases.unlabelled import StartedTrainer
from cliptune.errors import CliptuneError
from cliptune.features.encoders import Encoder, TowerEncoder
from cliptune.features.store import FeatureStore
from cliptune.prompts.checkpoints import write_checkpoint
from cliptune.report.runs import LATER_OPTIONS

from .base import FixedClassifier, Model, Scores
from .config import AUTO, BACKBONE, for_any_method
from .goals import Goals
from .method import build_method, classify, trainer_class

logger = logging.getLogger(__name__)

CHANGES_THE_TOWER = "changes the image tower, which a matrix cannot hold."


class TrainerModel(Model):
    @cached_property
    def trainer(self) -> Any:
        own, prompt = self.config, self.config.learned
        with TemporaryDirectory() as folder:
            if prompt and not prompt.path.name:  # Trainers load what they learned from a file.
                write_checkpoint(prompt := replace(prompt, path=Path(folder, "prompt")))
            trainer = self._build(own.method, own.options, prompt=prompt)
        if record := own.encoder(BACKBONE):
            record.check(trainer.image_model)
        return trainer

    @property
    def image_model(self) -> ImageModel:
        return self.trainer.image_model

    @property
    def encoders(self) -> Sequence[Encoder]:
        return [TowerEncoder(self.trainer.clip, self.trainer.learned_encoder)]

    @property
    def store(self) -> FeatureStore | None:
        return self.trainer._store

    @property
    def sees_other_pictures(self) -> bool:  # type: ignore[override]
        return self.trainer.evaluation != "independent"

    @property
    def needs_learning(self) -> bool:  # type: ignore[override]
        return trainer_class(self.config.method).trains

    @property
    def viewing(self) -> Viewing:
        """A method that draws views of a picture does so as in its paper, and sees its edges."""
        own, trainer = self.config.viewing, self.trainer
        has_views = isinstance(trainer.options, ViewOptions) and trainer.evaluation == "independent"
        is_adaptive = has_views or isinstance(trainer, AdaptiveTrainer)  # MEMO is only the first.
        return replace(own, keeps_edges=False) if is_adaptive else own

    @property
    def changes_image_tower(self) -> bool:
        return bool(self.trainer.learned_encoder() or self.trainer.clip.has_updates)

    def score(self, pictures: Sequence[Picture]) -> Iterator[Scores | UnreadableImage]:
        if self.trainer.trains:
            self._check_learned()
        return classify(self.trainer, self.viewed(pictures))

    def name_features(self) -> Tensor | None:
        if not hasattr(self.image_model, "text"):  # MEMO's ImageNet classifiers.
            return None
        try:
            return self.trainer.encode_wordings().cpu()
        except CliptuneError:  # A probe's labels may be too long for a prompt.
            return None

    def fixed(self) -> FixedClassifier:
        trainer = self.trainer
        if reason := self._why_it_is_not_fixed():
            raise CliptuneError(
                f"{self.config.method} {reason}, so it is no fixed classifier, and cannot be "
                "exported. Use it through `cliptune predict --classifier`, or export `fit`'s."
            )
        if trainer.trains:
            self._check_learned()

        def forward(pixels: Tensor) -> tuple[Tensor, Tensor | None]:
            images = trainer.clip.normalize(pixels)
            if not trainer.reads_features_alone:
                return trainer.model_inference(images), None
            features = (trainer.learned_encoder() or trainer.clip.encode_images)(images)
            return trainer.classify_features(features), features

        has_head = trainer.reads_features_alone and not self.changes_image_tower
        head = trainer.classify_features if has_head else CHANGES_THE_TOWER
        learned = getattr(trainer, "learned", torch.nn.Module())
        return FixedClassifier(trainer.clip, forward, learned, head)

    @property
    def map_shows(self) -> str:  # type: ignore[override]
        adapts = isinstance(self.trainer, StartedTrainer) or self.trainer._overrides("infer")
        return Model.map_shows + ", before adapting" * adapts

    def _differentiable(self) -> tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]]:
        trainer, normalize = self.trainer, self.image_model.normalize
        if isinstance(trainer, StartedTrainer):
            start = trainer.start.learner
            return lambda x: start.encode_images(normalize(x)), lambda x: start.classify(x[None])[0]
        if trainer.reads_features_alone:
            encode = trainer.learned_encoder() or trainer.clip.encode_images
            return lambda x: encode(normalize(x)), trainer.classify_features
        if not (trainer.trains or trainer._takes_features or trainer._overrides("model_inference")):
            raise CliptuneError(f"{self.config.method} has no `model_inference` to draw a map of.")
        return lambda x: trainer.model_inference(normalize(x)), lambda logits: logits

    def _why_it_is_not_fixed(self) -> str:
        trainer = self.trainer
        if self.sees_other_pictures:
            return "learns from the other pictures that it classifies"
        if isinstance(trainer, AdaptiveTrainer) or trainer._overrides("infer"):
            return "adapts to each picture, from many views of it"
        models = [getattr(trainer, "learned", None), *getattr(trainer, "members", ())]
        if any(getattr(model, "meta_net", None) for model in models):
            return "has a prompt that depends on the image"
        return ""

    def options_and_weights(self) -> tuple[str, list[str]]:
        """Label files of earlier releases digest this text, without the options added since."""
        options = ascii(self.trainer.options)
        for name, default in LATER_OPTIONS.items():
            options = re.sub(rf", {name}={re.escape(str(default))}(?=[,)])", "", options)
        return options, [one.digest for one in self.trainer.started_from]

    @property
    def kept_options(self) -> dict[str, Any]:
        has_templates = self.config.options.get("TEMPLATES") and not self.needs_learning
        return {"TEMPLATES": self.trainer.options.TEMPLATES} if has_templates else {}

    def reset(self) -> None:
        if isinstance(self.trainer, OnlineTrainer):
            self.trainer.reset()

    def remembering_nothing(self) -> AbstractContextManager[None]:
        is_online = isinstance(self.trainer, OnlineTrainer)
        return self.trainer.scratch_memory() if is_online else nullcontext()

    def trained(self, examples: Collection, epochs: int) -> "TrainerModel":
        """A test-time method learns its starting prompt with CoOp."""
        method, options = self.config.method, self.config.options
        if not trainer_class(method).trains:
            if not getattr(self.trainer, "can_start_from_coop", False):
                raise CliptuneError(
                    f"{method} learns nothing from labels. Choose {AUTO}, CoOp or TPT."
                )
            method, own = "CoOp", self.trainer.options
            kept = ("N_CTX", "CTX_INIT", "CLASS_TOKEN_POSITION")
            options = for_any_method(options) | {name: getattr(own, name) for name in kept}
        viewing = self.config.viewing.covering(item.picture for item in examples)
        data = [
            item._replace(picture=cast(Any, Viewed(item.picture, viewing))) for item in examples
        ]
        learner = self._build(method, {"OPTIM.MAX_EPOCH": epochs, **options}, examples=data)
        learner.fit()
        if self.config.goals != Goals():
            logger.warning(
                "Only the method %s has thresholds or `reject`, so they are dropped.", AUTO
            )
        config = self.config.unfitted(goals=Goals(), viewing=viewing)
        config = config.having_learned(learner.checkpoint(Path()))
        return TrainerModel(config, self.runtime)

    def _build(self, method: str, options: Mapping[str, Any], **inputs: Any) -> Any:
        own = self.config
        settings = {
            "MODEL.BACKBONE.NAME": own.backbone,
            "SEED": own.seed,
            "DEVICE": self.runtime.device,
            **self.runtime.settings,
        }

        def load(cfg: Any, precision: Any) -> Any:
            return self.runtime.networks.own(precision, cfg.MODEL.FAST_PATH)

        return build_method(method, own.classes, options, settings, load, **inputs)
