"""Optimisers and learning rates from Dassl's OPTIM keys."""

import math
from collections.abc import Iterable

from torch import Tensor, optim
from yacs.config import CfgNode

from cliptune.errors import CliptuneError


def build_optimizer(parameters: Iterable[Tensor], settings: CfgNode) -> optim.Optimizer:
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


def learning_rate(settings: CfgNode, epoch: int) -> float:
    """The rate during `epoch`, counted from 0.

    As in Dassl, the schedule starts after the warm-up but keeps its full length, so a cosine
    never quite reaches zero.
    """
    warmup = max(settings.WARMUP_EPOCH, 0)
    if epoch < warmup:
        if settings.WARMUP_TYPE == "constant":
            return settings.WARMUP_CONS_LR
        return settings.LR * epoch / warmup if epoch else settings.WARMUP_MIN_LR
    epoch -= warmup
    if settings.LR_SCHEDULER == "cosine":
        return settings.LR * (1 + math.cos(math.pi * epoch / settings.MAX_EPOCH)) / 2
    if not settings.STEPSIZE or not all(isinstance(step, int) for step in settings.STEPSIZE):
        raise CliptuneError(f"OPTIM.STEPSIZE is {settings.STEPSIZE}. It must list whole epochs.")
    if settings.LR_SCHEDULER == "multi_step":
        decays = sum(0 <= milestone <= epoch for milestone in settings.STEPSIZE)
    else:
        decays = epoch // settings.STEPSIZE[-1] if settings.STEPSIZE[-1] > 0 else 0
    return settings.LR * settings.GAMMA**decays
