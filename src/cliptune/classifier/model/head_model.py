"""Encoders and a head: the classifier that `fit` makes. It needs nothing of the engine."""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.backbone import Clip, ImageModel, ImageTower, Precision
from cliptune.backbone.image_only import DEFAULT_ENCODER, MIN_PIXELS_FOR_DEFAULT, NO_ENCODER
from cliptune.backbone.names import from_anywhere
from cliptune.backbone.precision import PRECISIONS
from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, name_of
from cliptune.errors import CliptuneError, advising
from cliptune.features.encoders import EMBEDDING, BlocksEncoder, SecondEncoder
from cliptune.features.encoding import Encoded, encode
from cliptune.features.loop import BATCH_SIZE, WORKERS
from cliptune.features.store import LIMIT_GB, FeatureStore
from cliptune.heads import Head
from cliptune.heads.head import checked
from cliptune.prompts import expand_templates, template_features, unit
from cliptune.ranks import own_device
from cliptune.values import Setting, convert

from .base import FixedClassifier, Model, Scores
from .config import AUTO, BACKBONE, SECOND, EncoderRecord, ModelConfig

logger = logging.getLogger(__name__)

DEFAULT = "auto"
READS_MORE = "reads more of a picture than its embedding, which a matrix cannot hold."
# The options and config keys that it heeds, with their defaults and rules.
SETTINGS = {
    "PREC": Setting("fp32", choices=PRECISIONS),
    "TEMPLATES": Setting(()),
    "ENCODER": Setting(DEFAULT),
    "MIDDLE_BLOCKS": Setting(True),
    "KERNEL": Setting(True),
    "TILES": Setting(DEFAULT),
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
        settings = _read_settings(self.runtime.settings | self.config.options)
        if settings["TILES"] != DEFAULT and not self.config.normal:
            raise CliptuneError("TILES are for a classifier with --normal. Leave them out.")
        return settings

    @cached_property
    def notes(self) -> list[str]:
        """Of what it had to go without."""
        return []

    @cached_property
    def precision(self) -> Precision:
        return Precision.choose(self.settings["PREC"], own_device(asked=self.runtime.device))

    @cached_property
    def clip(self) -> Clip:
        """With its text tower."""
        clip = self.runtime.networks.shared(self.precision, self.settings["MODEL.FAST_PATH"])
        if learned := self.config.learned:
            learned.check_backbone(clip)
        return clip

    @cached_property
    def image_model(self) -> ImageTower:
        """A stored head knows its backbone by the image weights, and so needs no text tower."""
        learned, record = self.config.learned, self.config.encoder(BACKBONE)
        is_enough = learned and record and record.weights_sum and self.settings["MODEL.FAST_PATH"]
        tower = self.runtime.networks.image_tower(self.precision) if is_enough else self.clip
        if learned:
            is_own = learned.metadata.get("classnames") == self.config.classes.first_names
            if not (is_own and Head.matches(learned.weights)):
                raise learned.mismatch("it is not a classifier of Auto's for just these classes.")
        if record:
            record.check(tower)
        return tower

    @property
    def backbone_digest(self) -> str:
        return self.image_model.image_digest if self.config.learned else self.clip.fingerprint

    @cached_property
    def encoders(self) -> Sequence[BlocksEncoder | SecondEncoder]:
        """Those that its head reads; or, before it has one, all that the options allow."""
        clip, backbone, second = self.image_model, *map(self.config.encoder, (BACKBONE, SECOND))
        blocks: Sequence[int] = clip.middle_blocks if self.settings["MIDDLE_BLOCKS"] else ()
        if backbone and (backbone.blocks or second):
            blocks = backbone.blocks
        if not self.config.learned:
            model = self._stored(second) if second else self._offered_second()
        else:
            blocks = blocks if self.head.width > clip.feature_width else ()
            model = self._stored(second) if second and second.is_read else None
        return [BlocksEncoder(clip, blocks), *([SecondEncoder(model)] if model else [])]

    def _offered_second(self) -> ImageModel | None:
        clip, name = self.image_model, self.settings["ENCODER"]
        if name.lower() != DEFAULT:
            return None if name.lower() == NO_ENCODER else self.runtime.networks.second(name, clip)
        if min(clip.preprocess.size) < MIN_PIXELS_FOR_DEFAULT:
            return None
        try:
            return self.runtime.networks.second(DEFAULT_ENCODER, clip)
        except CliptuneError as error:
            logger.warning("Going on without a second encoder. %s", error)
            self.notes.append(f"No second encoder was tried: {DEFAULT_ENCODER} did not load.")
            return None

    def _stored(self, record: EncoderRecord) -> ImageModel:
        given = self.settings["ENCODER"]
        is_as_stored = given.lower() == DEFAULT or record.name.startswith(f"{given}@")
        advice = f"This classifier needs {record.name}. If that has moved, give --set ENCODER PATH."
        with advising(advice):
            name = record.name if is_as_stored else given
            model = self.runtime.networks.second(name, self.image_model, record.with_registers)
            record.check(model)
        return model

    @cached_property
    def store(self) -> FeatureStore | None:
        limit = self.settings["CACHE.LIMIT_GB"] * 1e9
        return FeatureStore(limit) if self.settings["CACHE.ENABLED"] else None

    @cached_property
    def templates(self) -> tuple[str, ...]:
        return tuple(expand_templates(self.settings["TEMPLATES"] or [self.config.classes.template]))

    @property
    def kept_options(self) -> dict[str, Any]:
        name = self.settings["ENCODER"]
        encoder = name if name.lower() in (DEFAULT, NO_ENCODER) else from_anywhere(name)
        kept = {key: self.settings[key] for key in ("MIDDLE_BLOCKS", "KERNEL")}
        return {"TEMPLATES": self.templates, "ENCODER": encoder, **kept}

    @cached_property
    def head(self) -> Head:
        self._check_learned()
        learned: Any = self.config.learned
        return Head(**learned.weights)

    def with_head(self, head: Any, config: ModelConfig) -> Self:
        """For the config's classes. It keeps its encoders."""
        twin = copy.copy(self)
        twin.config, twin.head = config, head
        return twin

    def check(self) -> None:
        super().check()
        _ = self.config.learned and self.encoders

    def encode(self, pictures: Sequence[Picture]) -> Iterator[Encoded]:
        size, workers = (
            self.settings[f"DATALOADER.{key}"] for key in ("TEST.BATCH_SIZE", "NUM_WORKERS")
        )
        for batch in encode(
            self.viewed(pictures), self.encoders, self.store, size=size, workers=workers
        ):
            if batch.unreadable and not self.settings["DATASET.SKIP_UNREADABLE"]:
                raise next(iter(batch.unreadable.values()))
            yield batch.to("cpu")

    def score(self, pictures: Sequence[Picture]) -> Iterator[Scores | UnreadableImage]:
        head = self.head
        for batch in self.encode(pictures):
            yield from batch.unreadable.values()
            if batch.positions:
                names = [name_of(pictures[at]) for at in batch.positions]
                logits = checked(head(joined(batch.features)), names)
                yield Scores(batch.positions, logits, batch.features[EMBEDDING])

    def name_features(self) -> Tensor:
        names = self.config.classes.names
        return template_features(self.clip, self.templates, names, cache=self.store).cpu()

    def fixed(self) -> FixedClassifier:
        learned, encoders = torch.nn.Module(), self.encoders
        for name, part in self.head.state().items():
            learned.register_buffer(name, part)
        if isinstance(encoders[-1], SecondEncoder):
            learned.second = encoders[-1].model.model

        def head(features: dict[str, Tensor]) -> Tensor:
            return Head(**dict(learned.named_buffers(recurse=False)))(joined(features).cpu())

        def forward(pixels: Tensor) -> tuple[Tensor, Tensor]:
            each = [encoder.of_pixels(pixels) for encoder in encoders]
            features = {name: values for own in each for name, values in own.items()}
            return head(features), features[EMBEDDING]

        if [encoder.names for encoder in encoders] != [(EMBEDDING,)]:
            return FixedClassifier(self.image_model, forward, learned, READS_MORE)
        return FixedClassifier(self.image_model, forward, learned, lambda x: head({EMBEDDING: x}))

    def options_and_weights(self) -> tuple[str, list[str]]:
        """As the trainer Auto prints them, which is what format 1 of the label file digests."""
        settings, learned = self.settings, self.config.learned
        options = f"PREC={settings['PREC']!a}, TEMPLATES={self.templates!a}"
        digests = [learned.digest] if learned else []
        return f"AutoOptions({options}, USE_LABELS={settings['USE_LABELS']})", digests


def joined(features: Mapping[str, Tensor]) -> Tensor:
    """What a head reads: the unit embedding, and then the other features, [N, D]."""
    return torch.cat([unit(one) if name == EMBEDDING else one for name, one in features.items()], 1)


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
