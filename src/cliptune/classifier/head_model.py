"""Encoders and a head: the classifier that `fit` makes. It needs nothing of the engine."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cliptune.backbone import Clip, ImageModel, ImageTower, Precision
from cliptune.backbone.image_only import NO_ENCODER
from cliptune.backbone.names import from_anywhere
from cliptune.backbone.precision import PRECISIONS
from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture, name_of
from cliptune.errors import CliptuneError, advising
from cliptune.features.encoders import EMBEDDING, SECOND, BlocksEncoder, SecondEncoder, block_name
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
from .examples import Examples
from .model import FixedClassifier, Model, Scores

logger = logging.getLogger(__name__)

DEFAULT, DEFAULT_ENCODER = "auto", "facebook/dinov2-small"
MIN_PIXELS_FOR_DEFAULT = 100  # A second encoder gets only the backbone's pixels, and needs some.
READS_MORE = (
    "reads more of a picture than its embedding, which a matrix cannot hold; one that is fitted "
    "with --encoder none --set MIDDLE_BLOCKS False does not."
)
# The options and config keys that it heeds, with their defaults and rules.
SETTINGS = {
    "PREC": Setting("fp32", choices=PRECISIONS),
    "TEMPLATES": Setting(()),
    "ENCODER": Setting(DEFAULT),
    "MIDDLE_BLOCKS": Setting(True),
    "MODEL.FAST_PATH": Setting(True),
    "DATALOADER.NUM_WORKERS": Setting(WORKERS, least=0),
    "DATALOADER.TEST.BATCH_SIZE": Setting(BATCH_SIZE, least=1),
    "DATASET.SKIP_UNREADABLE": Setting(True),
    "CACHE.ENABLED": Setting(False),
    "CACHE.LIMIT_GB": Setting(LIMIT_GB, above=0),
    "USE_LABELS": Setting(True),
    "APPROXIMATE.ENABLED": Setting(False),
}


class Features(NamedTuple):
    positions: list[int]  # Of the pictures that could be read.
    joined: Tensor  # [N, D], on the CPU
    widths: dict[str, int]


class HeadModel(Model):
    @cached_property
    def settings(self) -> dict[str, Any]:
        return _read_settings(self.device_settings | self.config.options)

    @cached_property
    def notes(self) -> list[str]:
        """Of what it had to go without."""
        return []

    @cached_property
    def precision(self) -> Precision:
        return Precision.choose(self.settings["PREC"], own_device(asked=self.device))

    @cached_property
    def clip(self) -> Clip:
        """With its text tower."""
        clip = self.backbone.shared(self.precision, self.settings["MODEL.FAST_PATH"])
        if learned := self.config.learned:
            learned.check_backbone(clip)
        return clip

    @cached_property
    def image_model(self) -> ImageTower:
        """A stored head knows its backbone by the image weights, and so needs no text tower."""
        own, learned = self.config, self.config.learned
        is_enough = learned and own.image_weights_sum and self.settings["MODEL.FAST_PATH"]
        tower = self.backbone.image_tower(self.precision) if is_enough else self.clip
        if learned:
            is_own = learned.metadata.get("classnames") == own.classes.first_names
            if not (is_own and Head.matches(learned.weights)):
                raise learned.mismatch("it is not a classifier of Auto's for just these classes.")
        own.check_backbone(tower)
        return tower

    @property
    def backbone_digest(self) -> str:
        return self.image_model.image_digest if self.config.learned else self.clip.fingerprint

    @cached_property
    def encoders(self) -> Sequence[BlocksEncoder | SecondEncoder]:
        """Those that its head reads; or, before it has one, all that the options allow."""
        clip, learned = self.image_model, self.config.learned
        blocks = clip.middle_blocks if self.settings["MIDDLE_BLOCKS"] else ()
        if learned:
            blocks = learned.metadata.get("blocks", ())
        second = self._stored_second(learned) if learned else self._offered_second()
        return [BlocksEncoder(clip, blocks), *([SecondEncoder(second)] if second else [])]

    def _offered_second(self) -> ImageModel | None:
        clip, name = self.image_model, self.settings["ENCODER"]
        if name.lower() != DEFAULT:
            return None if name.lower() == NO_ENCODER else self.backbone.second(name, clip)
        if min(clip.preprocess.size) < MIN_PIXELS_FOR_DEFAULT:
            return None
        try:
            return self.backbone.second(DEFAULT_ENCODER, clip)
        except CliptuneError as error:
            logger.warning("Going on without a second encoder. %s", error)
            self.notes.append(f"No second encoder was tried: {DEFAULT_ENCODER} did not load.")
            return None

    def _stored_second(self, learned: Checkpoint) -> ImageModel | None:
        if not (stored := learned.metadata.get("encoder")):
            return None
        name = stored["name"] if self.settings["ENCODER"] == DEFAULT else self.settings["ENCODER"]
        advice = (
            f"This classifier reads {stored['name']}. If that has moved, give --set ENCODER PATH."
        )
        with advising(advice):
            second = self.backbone.second(name, self.image_model)
            if not math.isclose(second.image_weights_sum, stored["weights_sum"]):
                raise CliptuneError(f"The encoder {name} has other weights than it was fitted on.")
        return second

    @cached_property
    def store(self) -> FeatureStore | None:
        limit = self.settings["CACHE.LIMIT_GB"] * 1e9
        return FeatureStore(limit) if self.settings["CACHE.ENABLED"] else None

    @cached_property
    def templates(self) -> tuple[str, ...]:
        return tuple(expand_templates(self.settings["TEMPLATES"] or [self.config.classes.template]))

    @property
    def kept_options(self) -> dict[str, Any]:
        name, middle_blocks = self.settings["ENCODER"], self.settings["MIDDLE_BLOCKS"]
        encoder = name if name.lower() in (DEFAULT, NO_ENCODER) else from_anywhere(name)
        return {"TEMPLATES": self.templates, "ENCODER": encoder, "MIDDLE_BLOCKS": middle_blocks}

    @cached_property
    def head(self) -> Head:
        self._check_learned()
        learned: Any = self.config.learned
        return Head.from_state(learned.weights)

    @property
    def examples(self) -> Examples | None:
        """None if it was saved without them."""
        stored = self.config.learned and self.config.learned.metadata.get("examples")
        return Examples.from_state(stored) if stored else None

    def check(self) -> None:
        super().check()
        _ = self.config.learned and self.encoders

    def with_options(self, **options: Any) -> "HeadModel":
        return self.with_config(replace(self.config, options=self.config.options | options))

    def encode(self, pictures: Sequence[Picture]) -> Iterator[Encoded]:
        size, workers = (
            self.settings[f"DATALOADER.{key}"] for key in ("TEST.BATCH_SIZE", "NUM_WORKERS")
        )
        for batch in encode(pictures, self.encoders, self.store, size=size, workers=workers):
            if batch.unreadable and not self.settings["DATASET.SKIP_UNREADABLE"]:
                raise next(iter(batch.unreadable.values()))
            yield batch

    def features_of(self, pictures: Sequence[Picture]) -> Features:
        if not pictures:
            width = self.image_model.feature_width
            return Features([], torch.empty(0, width), {EMBEDDING: width})
        encoded = gather((batch.to("cpu") for batch in self.encode(pictures)), len(pictures))
        for error in encoded.unreadable.values():
            logger.warning("%s", error)
        widths = {name: values.shape[1] for name, values in encoded.features.items()}
        return Features(encoded.positions, joined(encoded.features), widths)

    def score(self, pictures: Sequence[Picture]) -> Iterator[Scores | UnreadableImage]:
        head = self.head
        for batch in self.encode(pictures):
            yield from batch.unreadable.values()
            if batch.positions:
                features = batch.to("cpu").features
                logits = checked(
                    head(joined(features)), [name_of(pictures[at]) for at in batch.positions]
                )
                yield Scores(batch.positions, logits, features[EMBEDDING])

    def name_features(self, more_templates: Sequence[str] = ()) -> Tensor:
        return self.text_features(self.config.classes.names, more_templates)

    def text_features(self, names: Sequence[Any], more_templates: Sequence[str] = ()) -> Tensor:
        templates = [*self.templates, *more_templates]
        return template_features(self.clip, templates, names, cache=self.store).cpu()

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

    def checkpoint_of(
        self, fit: Fit, examples: Examples, pictures: Sequence[Picture]
    ) -> Checkpoint:
        """In the form that the trainer Auto reads too. It has learned from `pictures`."""
        classes, clip, text = self.config.classes, self.clip, fit.confidence.name_features
        head = fit.head + Head.linear(torch.zeros_like(text))  # It reads at least the embedding.
        starts = accumulate(examples.widths.values(), initial=0)
        read = [name for name, at in zip(examples.widths, starts, strict=False) if at < head.width]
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
            "blocks": [block for block in clip.middle_blocks if block_name(block) in read],
            "examples": examples.state(),
        }
        if SECOND in read and (second := self._offered_second()):
            name, weights_sum = from_anywhere(second.name), second.image_weights_sum
            metadata["encoder"] = {"name": name, "weights_sum": weights_sum}
        return Checkpoint(Path(), head.state(), 1, None, None, metadata)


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
