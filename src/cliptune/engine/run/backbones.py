"""The backbone that a config names, and what the config may not say about it."""

import gc
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from yacs.config import CfgNode

from cliptune.backbone import Clip, ImageModel, Precision, load_clip
from cliptune.engine.config.defaults import DEFAULTS
from cliptune.errors import CliptuneError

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


def refusing_openais_calls(clip: Clip) -> Clip:
    """OpenAI's blocks take the sequence first and hold their mask. Called so, open_clip's would
    attend across the batch without an error.
    """
    intact = [tower for tower in clip._fingerprints if tower.same_layers()]
    visual = clip.model.visual
    for block in clip.text.blocks if clip.text.is_causal else ():
        block.forward = partial(_checked_block, block, 0)
    if hasattr(visual, "transformer") and hasattr(visual, "positional_embedding"):
        for block in visual.transformer.resblocks:
            block.forward = partial(_checked_block, block, len(visual.positional_embedding))
    for tower in intact:
        tower.accept_layers()
    return clip


def _checked_block(block: Any, image_tokens: int, *args: Any, **named: Any) -> Tensor:
    x = args[0] if args else named["q_x"]
    has_no_mask = len(args) < 4 and named.get("attn_mask") is None
    if x.shape[1] < image_tokens <= x.shape[0] if image_tokens else has_no_mask:
        raise CliptuneError(
            "self.clip.model is open_clip's: its blocks take the batch first, and the text's take "
            "attn_mask. For OpenAI's calls, build the model with `from clip import clip`."
        )
    return type(block).forward(block, *args, **named)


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
