"""From images to the features of their views, through the cache where there is one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.feature_cache import FeatureCache
from cliptune.prompts.encoder import unit

from .device_views import VIEWS_AT_ONCE, ViewPlan
from .views import ViewMaker, image_digest

VIEWS_VERSION = 1  # Raise it when the same seed and image give other views.
# Past this a crop on the device, which multiplies by the whole picture, takes too much memory.
LARGEST_ON_DEVICE = 4_000_000


@dataclass(frozen=True)
class Views:
    """N views of each of B images. View 0 is the test transform."""

    raw_features: Tensor  # [B, N, D] as the image encoder gave them
    images: Sequence[Image.Image] = ()

    @property
    def features(self) -> Tensor:
        """[B, N, D] of unit length."""
        return unit(self.raw_features)


@dataclass
class PreparedImage:
    image: Image.Image
    key: str = ""
    work: Tensor | ViewPlan | None = None  # The views' pixels, or how to make them.
    features: Tensor | None = None  # From the cache, in place of the work.


class ViewEncoder:
    def __init__(self, clip: Clip, maker: ViewMaker, cache: FeatureCache | None = None) -> None:
        self._clip = clip
        self._maker = maker
        self._cache = cache
        # The count is no part of the key: fewer views are the first of more views.
        self._settings = cache and (
            VIEWS_VERSION,
            clip.fingerprint,
            clip.device.type,
            clip.precision.name,
            clip.fast,
            # View 0 is not random, so every method and every seed shares a single view.
            *((maker.augmix, maker.seed) if maker.count > 1 else ()),
        )

    def prepare(self, image: Image.Image) -> PreparedImage:
        """The part of the work that a worker thread can do ahead of the encoder."""
        prepared = PreparedImage(image)
        if self._cache:
            identity = repr((self._settings, image_digest(image)))
            prepared.key = hashlib.sha256(identity.encode()).hexdigest()
            stored = self._cache.get(prepared.key)
            if stored is not None and len(stored) >= self._maker.count:
                prepared.features = torch.from_numpy(stored[: self._maker.count])
                return prepared
        if self._clip.precision.on_cpu or image.width * image.height > LARGEST_ON_DEVICE:
            prepared.work = self._maker.pixels(image)
        else:
            prepared.work = ViewPlan(self._maker, image, self._clip.device)
        return prepared

    @torch.no_grad()
    def encode(self, batch: Sequence[PreparedImage]) -> Views:
        features = torch.stack([self._features(prepared) for prepared in batch])
        return Views(features, [prepared.image for prepared in batch])

    def store(self, batch: Sequence[PreparedImage], views: Views) -> None:
        """Add what was computed to the cache. It waits for a GPU, so call it last."""
        if self._cache and any(prepared.features is None for prepared in batch):
            for prepared, computed in zip(batch, views.raw_features.cpu().numpy(), strict=True):
                if prepared.features is None:
                    self._cache.put(prepared.key, computed)

    def _features(self, prepared: PreparedImage) -> Tensor:
        clip, work = self._clip, prepared.work
        if work is None:
            return cast(Tensor, prepared.features).to(clip.device, non_blocking=True)
        parts = work.render() if isinstance(work, ViewPlan) else work.split(VIEWS_AT_ONCE)
        return torch.cat([clip.encode_images(clip.normalize(part)) for part in parts])
