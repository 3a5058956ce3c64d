"""From images to the features of their views, through the store where there is one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.features import encoding
from cliptune.features.encoders import EMBEDDING, ImageEncoder, Source, TowerEncoder
from cliptune.features.encoding import Pending
from cliptune.features.store import FeatureStore
from cliptune.prompts.encoder import unit

from .device_views import VIEWS_AT_ONCE, ViewPlan
from .views import ViewMaker

VIEWS_VERSION = 1  # Raise it when the same seed and image give other views.
# Past this a crop on the device, which multiplies by the whole picture, takes too much memory.
LARGEST_ON_DEVICE = 4_000_000


@dataclass(frozen=True)
class Views:
    """N views of each of B images. View 0 is the test transform."""

    raw_features: Tensor  # [B, N, D] as the image encoder gave them
    images: Sequence[Image.Image] = ()
    maker: ViewMaker | None = None
    plausible: Tensor | None = None  # Of one image: the only classes that need text passes.
    second: Tensor | None = None  # [B, D'] of view 0, if the method has a second encoder.

    def of_images(self, indices: Tensor) -> "Views":
        """The features of some of the images."""
        second = None if self.second is None else self.second[indices]
        return Views(self.raw_features[indices], second=second)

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


class ViewEncoder(TowerEncoder):
    """The image tower on each view of a picture.

    An episodic method needs the picture too, so it takes the steps of `features.encoding` itself:
    `prepare`, `encode` and `keep`.
    """

    def __init__(
        self,
        clip: Clip,
        maker: ViewMaker,
        store: FeatureStore | None = None,
        learned: Callable[[], ImageEncoder | None] = lambda: None,
    ) -> None:
        super().__init__(clip, learned)
        self._maker, self.views = maker, maker.count
        is_described = type(maker) is ViewMaker and maker.preprocess is clip.preprocess
        self.store = store if is_described else None

    @cached_property
    def fingerprint(self) -> str:
        """View 0 is not random, so all share it. Fewer views are the first of more views."""
        tower, maker = super().fingerprint, self._maker
        return f"{tower} {VIEWS_VERSION} {maker.fingerprint}" if maker.count > 1 else tower

    def preprocess(self, image: Image.Image) -> Tensor | ViewPlan:
        """The views' pixels, or how to make them on the device."""
        too_large = image.width * image.height > LARGEST_ON_DEVICE
        if self.clip.precision.on_cpu or too_large or self.views == 1:
            return self._maker.pixels(image)
        return ViewPlan(self._maker, image, self.device)

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        if self.views == 1:
            return {EMBEDDING: self.encode_pixels(torch.cat(list(inputs)))[:, None]}
        return {EMBEDDING: torch.stack([self._encode_views(one) for one in inputs])}

    def _encode_views(self, views: Tensor | ViewPlan) -> Tensor:
        parts = views.render() if isinstance(views, ViewPlan) else views.split(VIEWS_AT_ONCE)
        return torch.cat([self.encode_pixels(part) for part in parts])

    def prepare(self, image: Image.Image) -> Pending:
        return encoding.prepare(Source(lambda: image), self, self.store)

    def encode(self, batch: Sequence[Pending]) -> Views:
        features = encoding.compute(batch, self)[EMBEDDING]
        return Views(features, [pending.source.image for pending in batch], self._maker)

    def keep(self, batch: Sequence[Pending]) -> None:
        encoding.keep(batch, self, self.store)

    def prepare_in_part(self, image: Image.Image) -> Pending:
        """For `first_views`: what the store has of the views, however few, and no other work."""
        # Off the CPU, `prepare`'s views are made on the device, and differ from these by rounding.
        tags = () if self.clip.precision.on_cpu else ("Pillow",)
        return encoding.look_up(Source(lambda: image), self, self.store, *tags)

    @torch.no_grad()
    def first_views(self, pending: Pending, count: int) -> Views:
        """One image's first `count`. Those that it has are not encoded again."""
        source, maker = pending.source, replace(self._maker, count=count)
        is_new = pending.inputs is None
        if is_new and not self.matches_fingerprint():
            pending.features.clear()
        known = [features.to(self.device) for features in pending.features.values()]
        if (have := sum(map(len, known))) < count:
            pending.inputs = maker.pixels_from(have, source.image, source.digest)
            known.append(self._encode_views(pending.inputs))
        elif is_new and count == 1:
            self.hits += 1
        pending.features[EMBEDDING] = features = torch.cat(known)
        return Views(features[None, :count], [source.image], maker)
