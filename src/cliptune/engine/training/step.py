"""One optimiser step, over all the processes, and in fp16 with a scaled loss."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from cliptune import ranks
from cliptune.backbone import Precision

Gradients = dict[Tensor, Tensor]  # By parameter.


class Stepper:
    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        kind = torch.device(precision.device).type
        self.scaler = torch.GradScaler(kind, enabled=precision.name == "fp16")
        self.weight = 1.0  # This process's share of the batch at hand.

    def mean_loss(self, loss: Tensor) -> float:
        whole = loss.detach() * self.weight
        ranks.all_reduce([whole])
        return float(whole)

    def gradients(self, optimizer: torch.optim.Optimizer, loss: Tensor, retain: bool) -> Gradients:
        optimizer.zero_grad()
        with self._precision.full_fp32():
            self.scaler.scale(loss * self.weight).backward(retain_graph=retain)
        found = {p: p.grad for p in _parameters(optimizer) if p.grad is not None}
        ranks.all_reduce(list(found.values()))
        scale = self.scaler.get_scale()
        return {parameter: gradient / scale for parameter, gradient in found.items()}

    def summed(self, losses: Iterable[Tensor], inputs: Tensor) -> Tensor:
        """The sum of losses that are made one by one from `inputs`, holding one graph at a time."""
        scale, total, gradient = (
            self.scaler.get_scale(),
            inputs.new_zeros(()),
            torch.zeros_like(inputs),
        )
        for loss in losses:
            gradient += torch.autograd.grad(scale * loss, inputs)[0] / scale
            total += loss.detach()
        return _KnownGradient.apply(inputs, total, gradient)

    def apply(self, optimizer: torch.optim.Optimizer, gradients: Mapping[Tensor, Tensor]) -> None:
        scale = self.scaler.get_scale()  # The scaler divides by it, and skips a step on overflow.
        for parameter in _parameters(optimizer):
            parameter.grad = gradients[parameter] * scale if parameter in gradients else None
        self.scaler.step(optimizer)
        self.scaler.update()


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _inputs: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, None, None]:
        return outer[0] * ctx.gradient, None, None


def _parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
