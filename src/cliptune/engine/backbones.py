"""The backbone that a config names, and what the config may not say about it."""

import logging
import math
from collections.abc import Callable
from typing import Any

from yacs.config import CfgNode

from cliptune.backbone import Clip, ImageModel, Precision, load_clip

from .defaults import DEFAULTS

logger = logging.getLogger(__name__)

BackboneLoader = Callable[[CfgNode, Precision], Clip]

_last_loaded: dict[tuple[str, Precision, bool], tuple[Clip, list[Any]]] = {}


def shared_clip(cfg: CfgNode, precision: Precision) -> Clip:
    """A sweep's runs share one loaded model, for as long as none of them changes it."""
    key = cfg.MODEL.BACKBONE.NAME, precision, cfg.MODEL.FAST_PATH
    if key not in _last_loaded or _last_loaded[key][1] != _edits(_last_loaded[key][0]):
        _last_loaded.clear()
        clip = load_clip(*key)
        _last_loaded[key] = clip, _edits(clip)
    return _last_loaded[key][0]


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


def _edits(clip: Clip) -> list[Any]:
    """Changes when a weight is written, replaced or unfrozen, or a layer is set to train."""
    tensors = clip.model.state_dict(keep_vars=True).values()
    return [
        *((id(tensor), tensor._version, tensor.requires_grad) for tensor in tensors),
        *(module.training for module in clip.model.modules()),
    ]
