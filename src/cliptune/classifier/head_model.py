"""Encoders and a head: the classifier that `fit` makes. It needs nothing of the engine."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliptune.backbone import Clip, Precision
from cliptune.backbone.precision import PRECISIONS
from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, name_of
from cliptune.errors import CliptuneError
from cliptune.features.encoders import EMBEDDING, Encoder, TowerEncoder
from cliptune.features.encoding import Encoded, encode, gather
from cliptune.features.loop import BATCH_SIZE, WORKERS
from cliptune.features.store import LIMIT_GB, FeatureStore
from cliptune.heads import Fit, Head
from cliptune.heads.head import checked
from cliptune.prompts import Checkpoint, expand_templates, template_features, unit
from cliptune.prompts.checkpoints import first_token, training_signatures
from cliptune.ranks import own_device
from cliptune.values import Setting, convert

from .config import AUTO
from .model import FixedClassifier, Model, Scores

logger = logging.getLogger(__name__)

# The options and config keys that it heeds, with their defaults and rules.
SETTINGS = {
    "PREC": Setting("fp32", choices=PRECISIONS),
    "TEMPLATES": Setting(()),
    "MODEL.FAST_PATH": Setting(True),
    "DATALOADER.NUM_WORKERS": Setting(WORKERS, least=0),
    "DATALOADER.TEST.BATCH_SIZE": Setting(BATCH_SIZE, least=1),
    "DATASET.SKIP_UNREADABLE": Setting(True),
    "CACHE.ENABLED": Setting(False),
    "CACHE.LIMIT_GB": Setting(LIMIT_GB, above=0),
    "USE_LABELS": Setting(True),
    "APPROXIMATE.ENABLED": Setting(False),
}


class HeadModel(Model):
    @cached_property
    def settings(self) -> dict[str, Any]:
        return _read_settings(self.config.options)

    @cached_property
    def image_model(self) -> Clip:
        precision = Precision.choose(self.settings["PREC"], own_device(asked=self.device))
        clip = self.backbone.shared(precision, self.settings["MODEL.FAST_PATH"])
        if learned := self.config.learned:
            learned.check_backbone(clip)
            is_own = learned.metadata.get("classnames") == self.config.classes.first_names
            if not (is_own and Head.matches(learned.weights)):
                raise learned.mismatch("it is not a classifier of Auto's for just these classes.")
        self.config.check_backbone(clip)
        return clip

    @cached_property
    def encoders(self) -> Sequence[Encoder]:
        return [TowerEncoder(self.image_model)]

    @cached_property
    def store(self) -> FeatureStore | None:
        limit = self.settings["CACHE.LIMIT_GB"] * 1e9
        return FeatureStore(limit) if self.settings["CACHE.ENABLED"] else None

    @cached_property
    def templates(self) -> tuple[str, ...]:
        return tuple(expand_templates(self.settings["TEMPLATES"] or [self.config.classes.template]))

    @cached_property
    def head(self) -> Head:
        self._check_learned()
        learned: Any = self.config.learned
        return Head.from_state(learned.weights)

    def encode(self, pictures: Sequence[Picture]) -> Iterator[Encoded]:
        size, workers = (
            self.settings[f"DATALOADER.{key}"] for key in ("TEST.BATCH_SIZE", "NUM_WORKERS")
        )
        for batch in encode(pictures, self.encoders, self.store, size=size, workers=workers):
            if batch.unreadable and not self.settings["DATASET.SKIP_UNREADABLE"]:
                raise next(iter(batch.unreadable.values()))
            yield batch

    def features_of(self, pictures: Sequence[Picture]) -> tuple[list[int], Tensor]:
        """The positions of those that can be read, and their unit features [N, D] on the CPU."""
        encoded = gather(self.encode(pictures), len(pictures))
        for error in encoded.unreadable.values():
            logger.warning("%s", error)
        return encoded.positions, unit(encoded.features[EMBEDDING]).cpu()

    def score(self, pictures: Sequence[Picture]) -> Iterator[Scores | UnreadableImage]:
        head = self.head
        for batch in self.encode(pictures):
            yield from batch.unreadable.values()
            if batch.positions:
                features = batch.features[EMBEDDING].cpu()
                names = [name_of(pictures[at]) for at in batch.positions]
                yield Scores(batch.positions, checked(head(unit(features)), names), features)

    def name_features(self, more_templates: Sequence[str] = ()) -> Tensor:
        templates, names = [*self.templates, *more_templates], self.config.classes.names
        return template_features(self.image_model, templates, names, cache=self.store).cpu()

    def fixed(self) -> FixedClassifier:
        clip, learned = self.image_model, torch.nn.Module()
        for name, part in self.head.state().items():
            learned.register_buffer(name, part)

        def head(features: Tensor) -> Tensor:
            return Head(**dict(learned.named_buffers()))(unit(features.cpu()))

        def forward(images: Tensor) -> tuple[Tensor, Tensor]:
            features = clip.encode_images(images)
            return head(features), features

        return FixedClassifier(clip, forward, head, learned)

    def options_and_weights(self) -> tuple[str, list[str]]:
        """As the trainer Auto prints them, which is what format 1 of the label file digests."""
        settings, learned = self.settings, self.config.learned
        options = f"PREC={settings['PREC']!a}, TEMPLATES={self.templates!a}"
        digests = [learned.digest] if learned else []
        return f"AutoOptions({options}, USE_LABELS={settings['USE_LABELS']})", digests

    def checkpoint_of(self, fit: Fit, pictures: Sequence[Picture]) -> Checkpoint:
        """In the form that the trainer Auto reads too."""
        classes, clip = self.config.classes, self.image_model
        files = [Path(one).expanduser() for one in pictures if isinstance(one, str | Path)]
        metadata = {
            "trainer": AUTO,
            "backbone": clip.name,
            "first_token": first_token(clip),
            "official_data": False,
            "classnames": classes.first_names,
            "labels": classes.labels,
            "names": classes.names,
            "shots": -1,
            "trained_on": training_signatures(files),
            "confidence": fit.confidence.state(),
        }
        return Checkpoint(Path(), fit.head.state(), 1, None, None, metadata)


def _read_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    settings, others = {key: setting.default for key, setting in SETTINGS.items()}, {}
    for typed, value in options.items():
        if (key := typed.upper().removeprefix("TRAINER.AUTO.")) in SETTINGS:
            settings[key] = convert(key, value, type(SETTINGS[key].default))
            SETTINGS[key].check(key, settings[key])
        else:
            others[typed] = value
    if settings["APPROXIMATE.ENABLED"]:
        raise CliptuneError(
            "This classifier looks at each picture once, so there is nothing to approximate. "
            "Leave --approximate out."
        )
    if others:  # They are for the trained methods, or mistyped. Only the engine can tell.
        from .method import check_options

        check_options(AUTO, others)
    return settings
