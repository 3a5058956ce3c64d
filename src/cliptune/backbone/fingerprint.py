"""Tells whether a tower is still as it was loaded, since a method may hook or edit its own."""

from typing import Any

import torch
from torch import Tensor, nn

SAMPLES_OF_A_WEIGHT = 64


class Fingerprint:
    """Of a model's image tower, or of all the rest of it."""

    def __init__(self, model: nn.Module, image: bool) -> None:
        self._model, self._image = model, image
        self._layers, self._writes = self._describe_layers(), self._count_writes()
        self._samples, self._sums = self._sample(), self._add_bits()

    def same_layers(self) -> bool:
        """Whether none is hooked, replaced or set to train. The fast paths would not notice."""
        hooked = any(
            layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
            for layer in self._own(self._model.named_modules())
        )
        return not hooked and self._describe_layers() == self._layers

    def accept_layers(self) -> None:
        """After a change that the fast paths know of."""
        self._layers = self._describe_layers()

    def untouched(self) -> bool:
        """Whether, besides, PyTorch knows of no weight that was written or unfrozen."""
        return self.same_layers() and self._count_writes() == self._writes

    def unchanged(self, every_value: bool) -> bool:
        """Also looks at the weights' values, as a write through `.data` leaves no other trace."""
        return (
            self.untouched()
            and self._sample() == self._samples
            and (not every_value or self._add_bits() == self._sums)
        )

    def _own(self, named: Any) -> list[Any]:
        return [one for name, one in named if not name or name.startswith("visual") == self._image]

    def _weights(self) -> list[Tensor]:
        return self._own([*self._model.named_parameters(), *self._model.named_buffers()])

    def _describe_layers(self) -> list[tuple[Any, ...]]:
        layers = self._own(self._model.named_modules())
        return [(type(one), one.extra_repr(), one.training, len(vars(one))) for one in layers]

    def _count_writes(self) -> list[tuple[int, bool]]:
        return [(weight._version, weight.requires_grad) for weight in self._weights()]

    def _bits(self) -> list[Tensor]:
        return [weight.detach().float().flatten().view(torch.int32) for weight in self._weights()]

    def _sample(self) -> bytes:
        samples = [bits[:: len(bits) // SAMPLES_OF_A_WEIGHT + 1] for bits in self._bits()]
        return torch.cat(samples).cpu().numpy().tobytes()

    def _add_bits(self) -> list[int]:
        return torch.stack([bits.sum(dtype=torch.int32) for bits in self._bits()]).tolist()
