"""Optimisers and learning rates from Dassl's OPTIM keys, and the step that they take."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler
from yacs.config import CfgNode

from cliptune import ranks
from cliptune.backbone import Precision
from cliptune.errors import CliptuneError

Gradients = dict[Tensor, Tensor]  # By parameter.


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


class Stepper:
    """One optimiser step, over all the processes, and in fp16 with a scaled loss."""

    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        kind = torch.device(precision.device).type
        self.scaler = torch.GradScaler(kind, enabled=precision.name == "fp16")
        self.weight = 1.0  # This process's share of the batch at hand.

    def mean_loss(self, loss: Tensor) -> float:
        whole = loss.detach() * self.weight
        ranks.all_reduce([whole])
        return float(whole)

    def gradients(self, optimizer: optim.Optimizer, loss: Tensor, retain: bool) -> Gradients:
        optimizer.zero_grad()
        with self._precision.full_fp32():
            self.scaler.scale(loss * self.weight).backward(retain_graph=retain)
        found = {p: p.grad for p in _parameters(optimizer) if p.grad is not None}
        ranks.all_reduce(list(found.values()))
        scale = self.scaler.get_scale()
        return {parameter: gradient / scale for parameter, gradient in found.items()}

    def summed(self, losses: Iterable[Tensor], inputs: Tensor) -> Tensor:
        """The sum of losses that are made one by one from `inputs`, holding one graph at a time."""
        scale = self.scaler.get_scale()
        total, gradient = inputs.new_zeros(()), torch.zeros_like(inputs)
        for loss in losses:
            gradient += torch.autograd.grad(scale * loss, inputs)[0] / scale
            total += loss.detach()
        zeros = inputs - inputs.detach()  # They add nothing, and carry the gradient back.
        zeros.register_hook(lambda outer: outer * gradient)
        return total + zeros.sum()

    def apply(self, optimizer: optim.Optimizer, gradients: Mapping[Tensor, Tensor]) -> None:
        scale = self.scaler.get_scale()  # The scaler divides by it, and skips a step on overflow.
        for parameter in _parameters(optimizer):
            parameter.grad = gradients[parameter] * scale if parameter in gradients else None
        self.scaler.step(optimizer)
        self.scaler.update()


def _parameters(optimizer: optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
