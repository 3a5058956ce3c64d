"""From images to the features of their views, through the cache where there is one."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.features.store import FeatureStore
from cliptune.prompts.encoder import unit

from .device_views import VIEWS_AT_ONCE, ViewPlan
from .views import ViewMaker, image_digest

VIEWS_VERSION = 1  # Raise it when the same seed and image give other views.
# Past this a crop on the device, which multiplies by the whole picture, takes too much memory.
LARGEST_ON_DEVICE = 4_000_000

ImageEncoder = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Views:
    """N views of each of B images. View 0 is the test transform."""

    raw_features: Tensor  # [B, N, D] as the image encoder gave them
    images: Sequence[Image.Image] = ()
    maker: ViewMaker | None = None
    plausible: Tensor | None = None  # Of one image: the only classes that need text passes.

    @property
    def features(self) -> Tensor:
        """[B, N, D] of unit length."""
        return unit(self.raw_features)

    @cached_property
    def pixels(self) -> Tensor:
        """[B, N, 3, H, W] from 0 to 255, made when first asked for."""
        if self.maker is None:
            raise ValueError("These views are features alone; only an episodic method has pixels.")
        return torch.stack([self.maker.pixels(image) for image in self.images])


@dataclass
class PreparedImage:
    image: Image.Image
    digest: str = ""
    work: Tensor | ViewPlan | None = None  # The views' pixels, or how to make them.
    features: Tensor | None = None  # From the cache, in place of the work.
    by_pillow: bool = False


class ViewEncoder:
    """`hits` counts the images that came from the cache."""

    def __init__(self, clip: Clip, maker: ViewMaker, cache: FeatureStore | None = None) -> None:
        self._clip = clip
        self._maker = maker
        described = type(maker) is ViewMaker and maker.preprocess is clip.preprocess
        self._cache = cache if described else None
        self.hits = 0
        # The count is no part of the key: fewer views are the first of more views.
        self._settings = self._cache and (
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
        if cache := self._cache:  # `encode` may take it away at any moment.
            prepared.digest = image_digest(image)
            stored = cache.get(self._key(prepared))
            if stored is not None and len(stored) >= self._maker.count:
                prepared.features = torch.from_numpy(stored[: self._maker.count])
                return prepared
        prepared.work = self._work(prepared)
        return prepared

    def prepare_in_part(self, image: Image.Image) -> PreparedImage:
        """For `first_views`: what the cache has of the views, however few, and no other work."""
        # Off the CPU, `prepare`'s views are made on the device, and differ from these by rounding.
        prepared = PreparedImage(
            image, image_digest(image), by_pillow=not self._clip.precision.on_cpu
        )
        if (cache := self._cache) and (stored := cache.get(self._key(prepared))) is not None:
            prepared.features = torch.from_numpy(stored[: self._maker.count])
        return prepared

    @torch.no_grad()
    def first_views(
        self, prepared: PreparedImage, count: int, learned: ImageEncoder | None = None
    ) -> Views:
        """One image's first `count`. Those that it has are not encoded again."""
        self._check_cache(learned)
        is_new, maker = prepared.work is None, replace(self._maker, count=count)
        if is_new and not self._cache:
            prepared.features = None
        known = [] if prepared.features is None else [prepared.features.to(self._clip.device)]
        if (have := sum(map(len, known))) < count:
            prepared.work = pixels = maker.pixels_from(have, prepared.image, prepared.digest)
            encode, parts = learned or self._clip.encode_images, pixels.split(VIEWS_AT_ONCE)
            known += [encode(self._clip.normalize(part)) for part in parts]
        elif is_new and count == 1:
            self.hits += 1
        prepared.features = torch.cat(known)
        return Views(prepared.features[None, :count], [prepared.image], maker)

    def _check_cache(self, learned: ImageEncoder | None) -> None:
        if self._cache and (learned or not self._clip.encodes_as_loaded(False)):
            self._cache = None  # Its keys describe the backbone as it was loaded.

    def _key(self, prepared: PreparedImage) -> str:
        described = self._settings, prepared.digest, *["Pillow"] * prepared.by_pillow
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def _work(self, prepared: PreparedImage) -> Tensor | ViewPlan:
        image, maker = prepared.image, self._maker
        too_large = image.width * image.height > LARGEST_ON_DEVICE
        if self._clip.precision.on_cpu or too_large or maker.count == 1:
            return maker.pixels(image, digest=prepared.digest)
        return ViewPlan(maker, image, self._clip.device, prepared.digest)

    @torch.no_grad()
    def encode(self, batch: Sequence[PreparedImage], learned: ImageEncoder | None = None) -> Views:
        """`learned` takes the place of the backbone's own encoder."""
        self._check_cache(learned)
        for prepared in batch:
            known = () if prepared.features is None else prepared.features
            if prepared.work is None and not (self._cache and len(known) >= self._maker.count):
                prepared.work = self._work(prepared)
        works = [prepared.work for prepared in batch if prepared.work is not None]
        self.hits += len(batch) - len(works)
        computed = iter(self._compute(works, learned or self._clip.encode_images) if works else ())
        for prepared in batch:
            if prepared.work is not None:
                prepared.features = next(computed)
        device = self._clip.device
        features = [cast(Tensor, one.features).to(device, non_blocking=True) for one in batch]
        return Views(torch.stack(features), [prepared.image for prepared in batch], self._maker)

    def _compute(self, works: list[Any], encode_images: ImageEncoder) -> Iterable[Tensor]:
        """[N, D] for each image. Single views go through the encoder together."""

        def encode(work: Tensor | ViewPlan) -> Tensor:
            parts = work.render() if isinstance(work, ViewPlan) else work.split(VIEWS_AT_ONCE)
            return torch.cat([encode_images(self._clip.normalize(part)) for part in parts])

        return encode(torch.cat(works))[:, None] if self._maker.count == 1 else map(encode, works)

    def store(self, batch: Sequence[PreparedImage]) -> None:
        """Add what `encode` computed to the cache. It waits for a GPU, so call it last."""
        computed = [prepared for prepared in batch if prepared.work is not None]
        if self._cache and computed and self._clip.encodes_as_loaded(every_value=True):
            for prepared in computed:
                self._cache.put(self._key(prepared), cast(Tensor, prepared.features).cpu().numpy())
