"""The backbone that a config names, and what the config may not say about it."""

import gc
import logging
import math
from collections.abc import Callable
from typing import Any

from yacs.config import CfgNode

from cliptune.backbone import Clip, ImageModel, Precision, load_clip
from cliptune.engine.config.defaults import DEFAULTS

logger = logging.getLogger(__name__)

LARGE_MODEL = 10**7  # Parameters.

BackboneLoader = Callable[[CfgNode, Precision], Clip]

_last_loaded: dict[tuple[str, Precision, bool], Clip] = {}


def own_clip(cfg: CfgNode, precision: Precision) -> Clip:
    """A model for one trainer alone. In a sweep it is a copy of the last, if unchanged."""
    key = cfg.MODEL.BACKBONE.NAME, precision, cfg.MODEL.FAST_PATH
    last = _last_loaded.pop(key, None)
    _last_loaded.clear()
    if last and sum(weight.numel() for weight in last.model.parameters()) > LARGE_MODEL:
        gc.collect()  # Finished trainers hold their models in reference cycles.
    _last_loaded[key] = clip = (last and last.as_loaded()) or load_clip(*key)
    return clip


def warn_of_ignored_input(cfg: CfgNode, model: ImageModel) -> None:
    """Preprocessing always comes from the backbone, as Dassl's defaults are wrong for CLIP."""
    actual = {
        "SIZE": model.preprocess.size,
        "INTERPOLATION": model.preprocess.interpolation,
        "PIXEL_MEAN": model.preprocess.mean,
        "PIXEL_STD": model.preprocess.std,
    }
    for name, used in actual.items():
        given = cfg.INPUT[name]
        if not _same(given, used) and not _same(given, DEFAULTS[f"INPUT.{name}"]):
            logger.warning("INPUT.%s %s is not used: %s needs %s.", name, given, model.name, used)


def _same(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, str):
        return given == wanted
    return len(given) == len(wanted) and all(
        isinstance(a, int | float) and math.isclose(a, b, abs_tol=1e-4)
        for a, b in zip(given, wanted, strict=True)
    )
