"""A classifier's own backbone."""

from typing import Any, Self

from yacs.config import CfgNode

from cliptune.backbone import Clip, Precision, load_clip
from cliptune.backbone.loading import BackboneSource


class OwnBackbone:
    """Gives each trainer its own model, copied from the last. A pickle holds only the source."""

    def __init__(self, source: BackboneSource) -> None:
        self._source = source
        self._loaded: dict[tuple[Precision, bool], Clip] = {}

    def __call__(self, cfg: CfgNode, precision: Precision) -> Clip:
        key = precision, cfg.MODEL.FAST_PATH
        last = self._loaded.get(key)
        self._loaded[key] = clip = (last and last.as_loaded()) or load_clip(self._source, *key)
        return clip

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)
