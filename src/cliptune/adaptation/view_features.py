"""From images to the features of their views, through the cache where there is one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.feature_cache import FeatureCache
from cliptune.prompts.encoder import unit

from .views import ViewMaker, image_digest

VIEWS_VERSION = 1  # Raise it when the same seed and image give other views.
VIEWS_AT_ONCE = 256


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
    features: Tensor | None = None
    pixels: Tensor | None = None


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
            maker.augmix,
            maker.seed,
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
        if prepared.features is None and self._clip.precision.on_cpu:
            prepared.pixels = self._maker.pixels(image)
        return prepared

    @torch.no_grad()
    def encode(self, batch: Sequence[PreparedImage]) -> Views:
        features = [
            self._compute(prepared)
            if prepared.features is None
            else prepared.features.to(self._clip.device, non_blocking=True)
            for prepared in batch
        ]
        views = Views(torch.stack(features), [prepared.image for prepared in batch])
        if self._cache and any(prepared.features is None for prepared in batch):
            for prepared, computed in zip(batch, views.raw_features.cpu().numpy(), strict=True):
                if prepared.features is None:
                    self._cache.put(prepared.key, computed)
        return views

    def _compute(self, prepared: PreparedImage) -> Tensor:
        clip, pixels = self._clip, prepared.pixels
        if pixels is None:
            pixels = self._maker.pixels(prepared.image, clip.device)
        chunks = pixels.split(VIEWS_AT_ONCE)
        return torch.cat([clip.encode_images(clip.normalize(chunk)) for chunk in chunks])
