"""Tells one model from another, and whether a tower is still as it was loaded."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .preprocessing import Preprocess, ResizeAndCrop

SAMPLES_OF_A_WEIGHT = 64
# What decides a layer's output, and shows in no weight.
_SETTINGS = (
    *("num_heads", "eps", "approximate", "final_ln_after_pool"),
    *("pool_type", "text_pool_type", "global_pool"),
)
_ACTIVATION = re.compile("elu|silu|swish|mish|sigmoid|tanh")


def model_digest(model: nn.Module, preprocess: Preprocess) -> str:
    """Of the weights, and of settings that are named here, so that no upgrade changes it."""
    view: Any = preprocess.centre_view
    steps = [step for step in getattr(view, "transforms", [view]) if hasattr(step, "size")]
    weights = dict(sorted(model.state_dict().items()))
    described = {
        "weights": {name: list(weight.shape) for name, weight in weights.items()},
        "settings": sorted(set(_settings(model))),
        "pixels": [preprocess.size, preprocess.mean, preprocess.std, preprocess.interpolation],
        "resizing": [[np.ravel(one.size).tolist(), getattr(one, "longest", 0)] for one in steps],
        "crops_as_transformers": isinstance(view, ResizeAndCrop),
    }
    return _digest(json.dumps(described), weights)


def _settings(model: nn.Module) -> Iterator[str]:
    """Of each tower as a whole, since a library may move them from one layer to another."""
    for path, layer in model.named_modules():
        tower, kind = "image" if path.startswith("visual") else "rest", type(layer).__name__.lower()
        if _ACTIVATION.search(kind):
            yield f"{tower} activation {kind}"
        if getattr(layer, "attn_mask", None) is not None:
            yield f"{tower} causal"
        for name in _SETTINGS:
            if isinstance(value := getattr(layer, name, None), int | float | str) and value:
                yield f"{tower} {name} {value}"


def printed_digests(model: nn.Module, preprocess: Preprocess) -> Iterator[str]:
    """The first two releases digested the printed model. PyTorch prints norms in two ways."""
    for bias in (", bias=True", ""):
        printed = re.sub("(affine=True)(, bias=True)?", rf"\1{bias}", f"{model}{preprocess}")
        yield _digest(printed, model.state_dict())


def _digest(text: str, weights: dict[str, Any]) -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in weights.values():
        digest.update(tensor.cpu().contiguous().numpy())
    return digest.hexdigest()


class Fingerprint:
    """Of a model's image tower, or of all the rest of it. A method may hook or edit its own."""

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
