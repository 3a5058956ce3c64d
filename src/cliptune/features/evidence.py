"""Where in a picture a network finds the evidence for a score.

It is Grad-CAM (Selvaraju et al. 2017, https://arxiv.org/abs/1610.02391) on the last layer that has
places, and on any earlier one whose mean is read. A place counts by how it differs from the mean.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from cliptune.backbone.preprocessing import Preprocess
from cliptune.errors import CliptuneError

MAP_SIDE = 64
LAST_LAYERS = 3  # Where only a class token is read, the last two norms' patches no longer matter.
# A transformer keeps what it knows of the whole picture in a few blank patches. So with this many
# places along a side, this share at either end is capped, and the map is smoothed.
PLACES_FOR_SMOOTHING, OUTLYING = 12, 0.05


@torch.inference_mode(False)
@torch.enable_grad()
def evidence_map(
    pixels: Tensor, encode: Callable[[Tensor], Any], score: Callable[[Any], Tensor]
) -> Tensor:
    """Pixels [3, H, W] -> [S, S] over them, at most 1. `encode` may run several networks."""
    with _Watcher() as watcher:
        encoded = encode(pixels[None].float().requires_grad_())
    total, maps = score(encoded), []
    for network in watcher.networks if total.requires_grad else ():
        last = (layer.evidence(total) for layer in network.layers[: -LAST_LAYERS - 1 : -1])
        maps += [next((one for one in last if one is not None), None)]
        maps += [layer.evidence(total) for layer in network.averaged]
    if not (found := [one for one in maps if one is not None]):
        raise CliptuneError("No map can be drawn, as the answer has no gradient by the picture.")
    heat = torch.stack(found).sum(0)
    # Where the object speaks against a class, the rest is above the mean, and yet no evidence.
    return (heat + min(float(total.detach()), 0)) / heat.max().clamp(min=torch.finfo().tiny)


def over_picture(heat: Tensor, size: tuple[int, int], preprocess: Preprocess) -> Tensor:
    """From [S, S] over a network's input to the whole picture of that width and height.

    What is cropped off is 0, and any padding is dropped.
    """
    record, shape = preprocess.record(), torch.tensor(size[::-1])
    scales = torch.tensor(record["resize_to"]) / shape
    if record["resizing"] != "both sides":
        scales = scales.min() if record["resizing"] == "longer side" else scales.max()
    stretch = (scales * shape / torch.tensor(preprocess.size)).flip(0)  # Across, and then down.
    grid = F.affine_grid(stretch.diag().matmul(torch.eye(2, 3))[None], [1, 1, *heat.shape], False)
    return F.grid_sample(heat[None, None], grid, align_corners=False)[0, 0]


class _Layer(NamedTuple):
    read: Tensor  # What the rest of the network reads: the features, or their mean.
    features: Tensor
    places: Callable[[Tensor], Tensor]  # From the features' own layout to [h, w, W].

    def evidence(self, total: Tensor) -> Tensor | None:
        """[S, S] in units of `total`; None if that does not depend on the places."""
        (gradient,) = torch.autograd.grad(
            total, self.read, retain_graph=True, materialize_grads=True
        )
        weights = self.places(gradient).sum((0, 1)) if self.read is self.features else gradient[0]
        if not weights.any():
            return None
        heat = (self.places(self.features).detach().float() @ weights.float()).cpu()[None, None]
        if reach := min(heat.shape[2:]) // PLACES_FOR_SMOOTHING:
            heat = heat.clamp(heat.quantile(OUTLYING), heat.quantile(1 - OUTLYING))
        heat = F.avg_pool2d(heat - heat.mean(), 2 * reach + 1, 1, reach)
        return F.interpolate(heat, MAP_SIDE, mode="bilinear")[0, 0]


@dataclass
class _Network:
    convolved: torch.Size = field(default_factory=torch.Size)  # Last, [1, W, h, w].
    first_patch: int = 0  # Class tokens and registers come before it, and prompts after the last.
    layers: list[_Layer] = field(default_factory=list)
    means: list[_Layer] = field(default_factory=list)
    averaged: list[_Layer] = field(default_factory=list)  # The means that a layer has followed.

    def see(self, function: Any, given: Any, output: Tensor) -> None:
        if function is torch.conv2d and output[0, 0].numel() > 1:
            self.convolved = output.shape
        patches = self.convolved[2:].numel()
        if output.shape == self.convolved:  # It, or the norm, sum or activation after it.
            self.layers.append(_Layer(output, output, lambda x: x[0].permute(1, 2, 0)))
        elif function is torch.cat and output.ndim == 3:
            if patches in (lengths := [part.shape[1] for part in given]):
                self.first_patch = sum(lengths[: lengths.index(patches)])
        elif function is F.layer_norm and (places := self._places(output)):
            self.layers.append(_Layer(output, output, places))
            self.averaged = [*self.means]
        elif function is Tensor.mean and output.ndim == 2 and (places := self._places(given)):
            self.means.append(_Layer(output, given, places))

    def _places(self, tokens: Tensor) -> Callable[[Tensor], Tensor] | None:
        """Of one picture's, in whichever order their other dimensions are."""
        count, grid, first = tokens.shape[:-1].numel(), self.convolved[2:], self.first_patch
        if count < grid.numel():  # Patches have been merged, as in Swin, or pooled.
            grid, first = torch.Size([math.isqrt(count)] * 2), 0
            if count == 1 or count != grid.numel():
                return None
        return lambda x: x.flatten(0, -2)[first : first + grid.numel()].unflatten(0, grid)


class _Watcher(TorchFunctionMode):
    """Unlike hooks, it knows no architecture, keeps the fast paths, and sees only this thread."""

    def __init__(self) -> None:
        super().__init__()
        self.networks: list[_Network] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if isinstance(output, Tensor) and output.requires_grad and args:
            if func is torch.conv2d and args[0].shape[1] == 3:
                self.networks.append(_Network())
            if self.networks:
                self.networks[-1].see(func, args[0], output)
        return output
