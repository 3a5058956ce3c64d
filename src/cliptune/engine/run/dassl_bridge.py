"""Working with Dassl where it is installed, and the helpers that trainers import from it.

Our trainers never run on its engine.
"""

import importlib
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor
from yacs.config import CfgNode

from cliptune.backbone.weights import read_archive
from cliptune.dotted import flatten
from cliptune.engine.config.defaults import DEFAULTS
from cliptune.engine.config.registry import DATASET_REGISTRY, EVALUATOR_REGISTRY, TRAINER_REGISTRY
from cliptune.engine.config.settings import Settings, extend_cfg
from cliptune.errors import CliptuneError
from cliptune.files import data_root
from cliptune.progress import show_messages

logger = logging.getLogger(__name__)


def register_with_dassl() -> None:
    """Put our trainers, datasets and evaluators in Dassl's registries.

    Call it after your own imports. A name that is already taken there keeps its class.
    """
    show_messages()
    for ours in (TRAINER_REGISTRY, DATASET_REGISTRY, EVALUATOR_REGISTRY):
        theirs = ours.in_dassl()
        if theirs is None:
            raise CliptuneError(
                "Dassl is not installed. Get it from github.com/KaiyangZhou/Dassl.pytorch, "
                "or use `cliptune train`, which does not need it."
            )
        for name in ours.registered_names():
            if name not in theirs.registered_names():
                theirs.register(ours.get(name))
            elif theirs.get(name) is not ours.get(name):
                logger.info("Dassl already has the %s %s, and keeps its own.", ours.kind, name)


def dassl_settings(trainer: type) -> Settings:
    """The defaults for a trainer written on Dassl's engine, whose module may add keys."""
    cfg = importlib.import_module("dassl.config").get_cfg_default()
    if add_own_keys := getattr(sys.modules[trainer.__module__], "extend_cfg", None):
        add_own_keys(cfg)
    extend_cfg(cfg)
    return flatten(cfg) | {"SEED": DEFAULTS["SEED"], "DATASET.ROOT": str(data_root())}


def build_dassl_trainer(trainer: type, cfg: CfgNode, overwrite: bool) -> Any:
    """As Dassl's train.py does it."""
    if overwrite:
        raise CliptuneError(
            f"{cfg.TRAINER.NAME} runs on Dassl's engine, which has no --overwrite. "
            f"Delete {cfg.OUTPUT_DIR} or give another --output-dir."
        )
    utils = importlib.import_module("dassl.utils")
    register_with_dassl()
    if cfg.SEED >= 0:
        utils.set_random_seed(cfg.SEED)
    utils.setup_logger(cfg.OUTPUT_DIR)
    return trainer(cfg)


def compute_accuracy(logits: Tensor, labels: Tensor, topk: Sequence[int] = (1,)) -> list[Tensor]:
    """[B, C] and [B] -> the top-k accuracies in percent."""
    hits = logits.topk(max(topk)).indices == labels[:, None]
    return [100 * hits[:, :k].sum() / len(labels) for k in topk]


def load_checkpoint(path: str | Path) -> dict[str, Any]:
    """The stored dictionary, with no code from the file run."""
    return read_archive(Path(path))
