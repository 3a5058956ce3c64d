"""Tells whether a tower is still as it was loaded, since a method may hook or edit its own."""

from typing import Any

import torch
from torch import Tensor, nn

SAMPLES_OF_A_WEIGHT = 64


class Imprint:
    """Of a model's image tower, or of all the rest of it."""

    def __init__(self, model: nn.Module, image: bool) -> None:
        self._model, self._image = model, image
        self._layers, self._writes = self._describe_layers(), self._count_writes()
        self._checksums = {every: self._checksum(every) for every in (False, True)}

    def same_layers(self) -> bool:
        """Whether none is hooked, replaced or set to train. The fast paths would not notice."""
        hooked = any(
            layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
            for layer in self._own(self._model.named_modules())
        )
        return not hooked and self._describe_layers() == self._layers

    def untouched(self) -> bool:
        """Whether, besides, PyTorch knows of no weight that was written or unfrozen."""
        return self.same_layers() and self._count_writes() == self._writes

    def unchanged(self, every_value: bool) -> bool:
        """Also looks at the weights' values, as a write through `.data` leaves no other trace."""
        depths = (False, True) if every_value else (False,)
        return self.untouched() and all(self._checksum(d) == self._checksums[d] for d in depths)

    def _own(self, named: Any) -> list[Any]:
        return [one for name, one in named if not name or name.startswith("visual") == self._image]

    def _weights(self) -> list[Tensor]:
        return self._own([*self._model.named_parameters(), *self._model.named_buffers()])

    def _describe_layers(self) -> list[tuple[Any, ...]]:
        layers = self._own(self._model.named_modules())
        return [(type(one), one.extra_repr(), one.training, len(vars(one))) for one in layers]

    def _count_writes(self) -> list[tuple[int, bool]]:
        return [(weight._version, weight.requires_grad) for weight in self._weights()]

    def _checksum(self, every_value: bool) -> list[int]:
        def of(weight: Tensor) -> Tensor:
            step = 1 if every_value else weight.numel() // SAMPLES_OF_A_WEIGHT + 1
            bits = weight.detach().float().flatten().view(torch.int32)
            return bits[::step].sum(dtype=torch.int32)

        return torch.stack([of(weight) for weight in self._weights()]).tolist()
