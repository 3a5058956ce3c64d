"""Where a model runs, and the networks that it has loaded there. None of this is stored."""

import os
from dataclasses import dataclass
from typing import Any, Self

from cliptune.backbone import Clip, ImageModel, ImageTower, Precision, load_clip
from cliptune.backbone.image_only import load_image_only, load_patch_model
from cliptune.backbone.names import BackboneSource
from cliptune.backbone.quick_loading import load_image_tower
from cliptune.ranks import own_device

GPU_SETTINGS = {"DATALOADER.TEST.BATCH_SIZE": 256, "DATALOADER.NUM_WORKERS": 16}


class Networks:
    """Loads a classifier's backbone and second encoder once. A pickle holds only its source."""

    def __init__(self, source: BackboneSource) -> None:
        self._source = source
        self._loaded: dict[tuple[Precision, bool], Clip] = {}
        self._is_lent: set[tuple[Precision, bool]] = set()
        # By device, as all precisions have the same weights.
        self._towers: dict[str, ImageTower] = {}
        self._seconds: dict[tuple[str, str, bool], ImageModel] = {}
        self._patches: dict[str, ImageModel] = {}

    def patches(self, precision: Precision) -> ImageModel:
        if precision.device not in self._patches:
            self._patches[precision.device] = load_patch_model(str(self._source), precision)
        return self._patches[precision.device].in_precision(precision)

    def second(self, name: str, clip: ImageTower, with_registers: bool = False) -> ImageModel:
        if (key := (name, clip.precision.device, with_registers)) not in self._seconds:
            self._seconds[key] = load_image_only(name, clip, with_registers)
        return self._seconds[key].in_precision(clip.precision)

    def image_tower(self, precision: Precision) -> ImageTower:
        """Alone where that is quicker than the whole model."""
        if (precision, True) not in self._loaded and isinstance(self._source, str | os.PathLike):
            device = precision.device
            if tower := self._towers.get(device) or load_image_tower(str(self._source), precision):
                return self._towers.setdefault(device, tower).in_precision(precision)
        return self.shared(precision, fast=True)

    def shared(self, precision: Precision, fast: bool) -> Clip:
        """For those who never change it."""
        key = precision, fast
        if key in self._is_lent or key not in self._loaded:
            self.own(*key)
            self._is_lent.remove(key)
        return self._loaded[key]

    def own(self, precision: Precision, fast: bool) -> Clip:
        """For a trainer, which may change it: a copy of the last, if that is as it was loaded."""
        key = precision, fast
        last = self._loaded.get(key)
        self._loaded[key] = clip = (last and last.as_loaded()) or load_clip(self._source, *key)
        self._is_lent.add(key)
        return clip

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)


@dataclass(frozen=True)
class Runtime:
    networks: Networks
    device: str = "auto"
    uses_cache: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """A model's options overrule these."""
        is_gpu = own_device(asked=self.device).type == "cuda"
        return {"CACHE.ENABLED": self.uses_cache, **(GPU_SETTINGS if is_gpu else {})}
