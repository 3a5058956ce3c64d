"""Some pictures and their features, which may arrive in the background."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.data import UnreadableImage
from cliptune.data.pictures import Picture
from cliptune.data.thumbnails import are_copies, thumbnail_if_small
from cliptune.features.encoders import EMBEDDING
from cliptune.progress import progress_bar
from cliptune.prompts import template_features

from .model.head_model import HeadModel, joined

logger = logging.getLogger(__name__)


class Gallery:
    """A picture's index is its place in `pictures`, which only grows, in the order given."""

    def __init__(self, model: HeadModel, pictures: Sequence[Picture]) -> None:
        self.model = model
        _ = model.encoders  # One that does not load should fail now.
        self._waiting = list({_key(picture): picture for picture in pictures}.values())
        self._indices: dict[object, int] = {}
        self._rows = torch.empty(0, getattr(model.image_model, "feature_width", 0))
        self._text_tower = threading.Lock()
        self.total = len(self._waiting)
        self.pictures: list[Any] = []
        self.unreadable: list[UnreadableImage] = []
        self.widths = {EMBEDDING: self._rows.shape[1]}
        self.text_features = lru_cache(256)(self._text_features)
        # By indices. They read the pictures, which the page's every refit would do again.
        self.thumbnail = cache(lambda at: thumbnail_if_small(self.pictures[at]))
        self.are_copies = cache(lambda *two: are_copies(*(self.pictures[at] for at in two)))

    @property
    def features(self) -> Tensor:
        """[N, D] of the pictures that are ready. It is a view, and no copy."""
        return self._rows[: len(self._indices)]

    @property
    def embeddings(self) -> Tensor:
        return self.features[:, : self.widths[EMBEDDING]]

    @property
    def done(self) -> int:
        return len(self._indices) + len(self.unreadable)

    def index_of(self, picture: Picture) -> int | None:
        """None if it is not ready, or cannot be read."""
        return self._indices.get(_key(picture))

    def features_of(self, pictures: Iterable[Picture]) -> Tensor:
        """[N, D] of some that are ready. All of them in their order are not copied."""
        indices = [self._indices[_key(picture)] for picture in pictures]
        return self._rows if indices == [*range(len(self._rows))] else self._rows[indices]

    def fill(self) -> None:
        with progress_bar(total=self.total, desc="encoding", unit="image") as bar:
            for count in self.filling():
                bar.update(count)

    def filling(self) -> Iterator[int]:
        """Encodes a batch at each step, and gives its size."""
        for batch in self.model.encode(self._waiting):
            if batch.positions:
                self._add([self._waiting[at] for at in batch.positions], batch.features)
            self.unreadable += batch.unreadable.values()
            for error in batch.unreadable.values():
                logger.warning("%s", error)
            yield len(batch.positions) + len(batch.unreadable)
        if self.unreadable and not self.pictures:
            raise self.unreadable[0]

    def take_in(self, other: "Gallery") -> None:
        """Both are filled. Features that the other lacks are zero, and must not be read."""
        lacking = self._rows.shape[1] - other.features.shape[1]
        self._rows = torch.cat([self.features, F.pad(other.features, (0, lacking))])
        self._indices.update(
            (_key(one), at) for at, one in enumerate(other.pictures, len(self.pictures))
        )
        self.pictures += other.pictures

    def _add(self, pictures: list[Picture], features: dict[str, Tensor]) -> None:
        rows, start = joined(features), len(self.pictures)
        if not start:
            self.widths = {name: values.shape[1] for name, values in features.items()}
            self._rows = torch.empty(self.total, rows.shape[1])
        self._rows[start : start + len(rows)] = rows
        self.pictures += pictures
        self._indices.update((_key(one), start + at) for at, one in enumerate(pictures))

    def _text_features(self, templates: tuple[str, ...], names: tuple[Any, ...]) -> Tensor:
        """Unit [C, D]."""
        with self._text_tower:
            clip, store = self.model.clip, self.model.store
            return template_features(clip, templates, names, cache=store).cpu()


def _key(picture: Picture) -> object:
    return picture if isinstance(picture, str | os.PathLike) else id(picture)
