"""Dassl's names. A plugin finds them here, from whichever of Dassl's modules it imports them."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from torch import nn
from torch.optim import Optimizer
from yacs.config import CfgNode

from cliptune.engine.config import registry
from cliptune.engine.run.dassl_bridge import compute_accuracy, load_checkpoint
from cliptune.engine.training import optimization
from cliptune.errors import CliptuneError

from .datasets import DatasetBase, Datum
from .host import hosted
from .trainer_x import AverageMeter, MetricMeter, TrainerX


class _Registry:
    """What is registered here wins over a class of ours with that name."""

    def __init__(self, ours: registry.Registry, adapt: Callable[[Any], Any] = lambda c: c) -> None:
        self._ours, self._adapt = ours, adapt

    def register(self, cls: type | None = None, force: bool = False) -> Any:
        if cls is None:
            return lambda cls: self.register(cls, force)
        self._ours.override(cls, self._adapt(cls), force)
        return cls


TRAINER_REGISTRY = _Registry(registry.TRAINER_REGISTRY, hosted)
DATASET_REGISTRY = _Registry(registry.DATASET_REGISTRY)
EVALUATOR_REGISTRY = _Registry(registry.EVALUATOR_REGISTRY)
SimpleTrainer = TrainerX


def build_optimizer(model: Any, optim_cfg: CfgNode, param_groups: Any = None) -> Optimizer:
    return optimization.build_optimizer(model if param_groups is None else param_groups, optim_cfg)


def build_lr_scheduler(optimizer: Optimizer, optim_cfg: CfgNode) -> Any:
    return optimization.build_lr_scheduler(optimizer, optim_cfg)


def load_pretrained_weights(model: nn.Module, weight_path: str) -> None:
    """Those that have one of the model's names and its shape."""
    stored, own = load_checkpoint(weight_path), model.state_dict()
    weights = {k.removeprefix("module."): v for k, v in stored.get("state_dict", stored).items()}
    fitting = {k: v for k, v in weights.items() if k in own and own[k].shape == v.shape}
    if not fitting:
        raise CliptuneError(f"No weight in {weight_path} fits the model. Check MODEL.INIT_WEIGHTS.")
    model.load_state_dict(fitting, strict=False)


def count_num_param(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def mkdir_if_missing(dirname: str) -> None:
    with suppress(OSError):  # Datasets make a folder for caches, even on a read-only disk.
        Path(dirname).mkdir(parents=True, exist_ok=True)


def listdir_nohidden(path: str, sort: bool = False) -> list[str]:
    """Always sorted, so that a seed draws the same shots on every disk."""
    return sorted(entry.name for entry in os.scandir(path) if not entry.name.startswith("."))


def read_json(fpath: str) -> Any:
    return json.loads(Path(fpath).read_bytes())


def write_json(obj: Any, fpath: str) -> None:
    mkdir_if_missing(str(Path(fpath).parent))
    Path(fpath).write_text(json.dumps(obj, indent=4), encoding="utf-8")


class _Missing(type):
    """Any other name may be imported, as many are never used. Using it is refused."""

    def __call__(cls, *_arguments: Any, **_named: Any) -> NoReturn:
        name = next(base.__name__ for base in cls.__mro__ if base.__module__ == __name__)
        raise CliptuneError(
            f"The plugin uses Dassl's {name}, which cliptune has no stand-in for. Install Dassl, "
            "and the plugin runs on that."
        )

    def __getattr__(cls, name: str) -> Any:
        return object.__getattribute__(cls, name) if name.startswith("_") else cls()


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if name in ("config", "data", "datasets", "engine", "evaluation", "metrics", "optim", "utils"):
        return sys.modules[__name__]
    return _Missing(name, (), {"__module__": __name__})
