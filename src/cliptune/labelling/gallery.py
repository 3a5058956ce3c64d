"""The pictures and their features, which arrive in the background."""

import logging
import random
import threading
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.classifier.config import ModelConfig
from cliptune.classifier.head_model import Features, HeadModel, joined
from cliptune.errors import CliptuneError
from cliptune.features.encoders import EMBEDDING
from cliptune.prompts import template_features

logger = logging.getLogger(__name__)


class Gallery:
    """A picture's index is its place in `pictures`, which only grows.

    The labelled ones come `first`, and the others in a random order, so that those which are ready
    are a fair sample.
    """

    def __init__(self, model: HeadModel, pictures: Sequence[Path], first: Collection[Path]) -> None:
        shuffled = random.Random(model.config.checked_seed).sample(pictures, len(pictures))
        self._model, self._waiting = model, list(dict.fromkeys([*first, *shuffled]))
        self._first, self._rows = len(first), torch.empty(0, 0)
        self._text_tower = threading.Lock()
        self.pictures: list[Path] = []
        self.indices: dict[Path, int] = {}
        self.widths: dict[str, int] = {}
        self.total, self.unreadable = len(self._waiting), 0
        self.text_features = lru_cache(256)(self._text_features)

    @property
    def features(self) -> Tensor:
        """[N, D] of the pictures that are ready. It is a view, and no copy."""
        return self._rows[: len(self.pictures)]

    @property
    def is_complete(self) -> bool:
        return len(self.pictures) + self.unreadable == self.total

    @property
    def has_the_first(self) -> bool:
        return bool(self.pictures) and len(self.pictures) + self.unreadable >= self._first

    def fill(self, stop: threading.Event) -> None:
        for batch in self._model.encode(self._waiting):
            for error in batch.unreadable.values():
                logger.warning("%s", error)
            if batch.positions:
                self._add([self._waiting[at] for at in batch.positions], batch.to("cpu").features)
            self.unreadable += len(batch.unreadable)
            if stop.is_set():
                return
        if not self.pictures:
            raise CliptuneError(
                "None of the pictures could be read. The terminal names each, with the cause."
            )

    def _add(self, pictures: list[Path], features: dict[str, Tensor]) -> None:
        rows, start = joined(features), len(self.pictures)
        if not start:
            self.widths = {name: values.shape[1] for name, values in features.items()}
            self._rows = torch.empty(self.total, rows.shape[1])
        self._rows[start : start + len(rows)] = rows
        self.pictures += pictures
        self.indices.update(zip(pictures, range(start, len(self.pictures)), strict=True))

    def like(self, query: str | int) -> Tensor:
        """All pictures' indices, from the nearest to some words or to a picture."""
        embeddings = self.features[:, : self.widths[EMBEDDING]]
        wanted = self._of_words(query) if isinstance(query, str) else embeddings[query]
        return (embeddings @ wanted).argsort(descending=True, stable=True)

    def model_for(self, config: ModelConfig) -> "GalleryModel":
        model = GalleryModel(config, self._model.backbone, self._model.device)
        model.gallery = self
        return model

    def _of_words(self, words: str) -> Tensor:
        with self._text_tower:
            return template_features(self._model.clip, ["{}"], [words])[0].cpu()

    def _text_features(self, templates: tuple[str, ...], names: tuple[Any, ...]) -> Tensor:
        with self._text_tower:
            clip, store = self._model.clip, self._model.store
            return template_features(clip, templates, names, cache=store).cpu()


class GalleryModel(HeadModel):
    """It takes the features that the gallery holds, and so reads no file."""

    gallery: Gallery

    def with_config(self, config: ModelConfig) -> Self:
        model = super().with_config(config)
        model.gallery = self.gallery
        return model

    def features_of(self, pictures: Sequence[Any]) -> Features:
        widths = {name: self.gallery.widths[name] for one in self.encoders for name in one.names}
        rows = self.gallery.features[:, : sum(widths.values())]
        indices = [self.gallery.indices[picture] for picture in pictures]
        return Features(list(range(len(pictures))), rows[indices], widths)

    def text_features(self, names: Sequence[Any], more_templates: Sequence[str] = ()) -> Tensor:
        return self.gallery.text_features((*self.templates, *more_templates), tuple(names))
