"""Optimisers and learning rates from Dassl's OPTIM keys."""

import math
from collections.abc import Iterable
from typing import Any

from torch import nn, optim
from torch.optim.lr_scheduler import LRScheduler
from yacs.config import CfgNode

from cliptune.errors import CliptuneError


def build_optimizer(model: nn.Module | Iterable[Any], settings: CfgNode) -> optim.Optimizer:
    """For a module, its parameters, or groups of them. `settings` is cfg.OPTIM."""
    parameters = model.parameters() if isinstance(model, nn.Module) else model
    common = {"lr": settings.LR, "weight_decay": settings.WEIGHT_DECAY}
    try:
        if settings.NAME == "sgd":
            return optim.SGD(
                parameters, momentum=settings.MOMENTUM, nesterov=settings.SGD_NESTEROV, **common
            )
        adam = optim.AdamW if settings.NAME == "adamw" else optim.Adam
        return adam(parameters, betas=(settings.ADAM_BETA1, settings.ADAM_BETA2), **common)
    except ValueError as error:
        raise CliptuneError(f"The OPTIM settings make no optimiser: {error}") from error


def build_lr_scheduler(optimizer: optim.Optimizer, settings: CfgNode) -> LRScheduler:
    """The schedule that `settings` names, for a trainer that steps it after each epoch."""

    class Schedule(LRScheduler):
        def get_lr(self) -> list[Any]:
            return [learning_rate(settings, self.last_epoch, float(lr)) for lr in self.base_lrs]

    return Schedule(optimizer)


def set_rates(optimizer: optim.Optimizer, settings: CfgNode, epoch: int) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate(settings, epoch, group.setdefault("initial_lr", group["lr"]))


def learning_rate(settings: CfgNode, epoch: int, peak: float) -> float:
    """The rate during `epoch`, counted from 0.

    As in Dassl, the schedule starts after the warm-up but keeps its full length, so a cosine
    never quite reaches zero.
    """
    warmup = max(settings.WARMUP_EPOCH, 0)
    if epoch < warmup:
        if settings.WARMUP_TYPE == "constant":
            return settings.WARMUP_CONS_LR
        return peak * epoch / warmup if epoch else settings.WARMUP_MIN_LR
    epoch -= warmup
    if settings.LR_SCHEDULER == "cosine":
        return peak * (1 + math.cos(math.pi * epoch / settings.MAX_EPOCH)) / 2
    if not settings.STEPSIZE or not all(isinstance(step, int) for step in settings.STEPSIZE):
        raise CliptuneError(f"OPTIM.STEPSIZE is {settings.STEPSIZE}. It must list whole epochs.")
    if settings.LR_SCHEDULER == "multi_step":
        decays = sum(0 <= milestone <= epoch for milestone in settings.STEPSIZE)
    else:
        decays = epoch // settings.STEPSIZE[-1] if settings.STEPSIZE[-1] > 0 else 0
    return peak * settings.GAMMA**decays
