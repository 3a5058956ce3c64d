"""A transformer's output that is computed only once it is known which positions are read."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

_OPERATORS = ("add", "sub", "mul", "truediv", "matmul", "pow", "neg", "setitem")


def torch_modes(device: torch.device) -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled(device.type)


@dataclass(eq=False)
class Deferred:
    """It follows the steps that treat each position alone, up to `x[rows, ends]`.

    Any other use computes all of it, so code that reads the padding gets what it would have.
    """

    compute: Callable[[int | None], Tensor]  # At least the first so many positions, or all.
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    modes: tuple[bool, bool]  # Those under which the transformer was called.
    batch_first: bool = False

    @cached_property
    def whole(self) -> Tensor:
        return self.compute(None)

    @property
    def _waits(self) -> bool:
        return "whole" not in vars(self) and self.modes == torch_modes(self.device)

    def _then(self, step: Callable[[Tensor], Tensor], **changes: Any) -> Any:
        if not self._waits:
            return step(self.whole)

        def compute(length: int | None) -> Tensor:
            grad, autocast = self.modes
            with torch.set_grad_enabled(grad), torch.autocast(self.device.type, enabled=autocast):
                return step(self.whole if length is None else self.compute(length))

        return replace(self, compute=compute, **changes)

    def permute(self, *dims: Any) -> Any:
        if dims not in ((1, 0, 2), ((1, 0, 2),)):
            return self.whole.permute(*dims)
        shape = torch.Size(self.shape[dim] for dim in (1, 0, 2))
        return self._then(
            lambda x: x.transpose(0, 1), shape=shape, batch_first=not self.batch_first
        )

    def type(self, dtype: Any) -> Any:
        return self._then(lambda x: x.type(dtype), dtype=dtype)

    def to(self, *args: Any, **named: Any) -> Any:
        is_dtype = len(args) == 1 and isinstance(args[0], torch.dtype) and not named
        return self.type(args[0]) if is_dtype else self.whole.to(*args, **named)

    def __getitem__(self, index: Any) -> Tensor:
        match index:
            case (rows, Tensor(dtype=torch.int64) as ends) if (
                self._waits and self.batch_first and rows is not None and rows is not ...
            ) and ends.min() >= 0:
                return self.compute(int(ends.max()) + 1)[index]
        return self.whole[index]

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "whole":
            raise AttributeError(name)
        return getattr(self.whole, name)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.layer_norm and isinstance(args[0], cls) and len(args[1]) == 1:
            return args[0]._then(lambda x: func(x, *args[1:], **kwargs))
        args, kwargs = tree_map_only(cls, lambda one: one.whole, (args, kwargs))
        return func(*args, **kwargs)


def _on_whole(name: str) -> Callable[..., Any]:
    return lambda self, *others: operator.methodcaller(name, *others)(self.whole)


for _name in (f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")):
    setattr(Deferred, _name, _on_whole(_name))
