"""The same views as `ViewMaker.pixels`, made on a GPU in a few large operations.

A worker thread puts the picture and the random choices in pinned memory. From there on nothing
waits for the device. The pixels differ from Pillow's by rounding.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from cliptune.backbone.precision import to_device
from cliptune.backbone.preprocessing import as_pixels, centre_pixels

from .augmix import CHAINS, MAX_CHAIN_DEPTH, Mix, Operation
from .views import ViewMaker

VIEWS_AT_ONCE = 64
_NOTHING = Operation("nothing", 0)


class ViewPlan:
    def __init__(
        self, maker: ViewMaker, image: Image.Image, device: torch.device, digest: str = ""
    ) -> None:
        def staged(values: Any) -> Tensor:
            tensor = torch.as_tensor(values).contiguous()
            return tensor.pin_memory() if device.type == "cuda" else tensor

        draws = maker.draws(image, digest)
        self._device, self._size = device, maker.preprocess.size
        self._source = staged(as_pixels(image))
        self._centre = staged(centre_pixels(image, maker.preprocess))
        crops = np.array([(*draw.box, draw.flip) for draw in draws], np.float32)
        self._crops = staged(crops.reshape(-1, 5))
        mixes = [draw.mix for draw in draws if draw.mix]
        self._mixes = [staged(part) for part in _tabulate(mixes, self._size)] if mixes else []

    def render(self) -> Iterator[Tensor]:
        """The views in order, in parts of [n, 3, H, W] from 0 to 255."""
        source, centre, crops, *mixes = (
            to_device(tensor, self._device)
            for tensor in (self._source, self._centre, self._crops, *self._mixes)
        )
        parts = [centre[None].float()]
        for first in range(0, max(len(crops), 1), VIEWS_AT_ONCE):
            some = slice(first, first + VIEWS_AT_ONCE)
            views = _resized_crops(source.float(), crops[some], self._size)
            parts.append(_augmix(views, *(part[some] for part in mixes)) if mixes else views)
            yield torch.cat(parts)
            parts = []


def _resized_crops(source: Tensor, crops: Tensor, size: tuple[int, int]) -> Tensor:
    """[3, H, W] and rows of (top, left, height, width, flip) -> [N, 3, *size]."""
    top, left, height, width, flip = crops.T
    rows = _resampling(top, height, source.shape[1], size[0])
    columns = _resampling(left, width, source.shape[2], size[1])
    columns = torch.where(flip[:, None, None] > 0, columns.flip(1), columns)
    shortened = torch.einsum("nyH,cHW->ncyW", rows, source)
    return torch.einsum("ncyW,nxW->ncyx", shortened, columns).round()


def _resampling(start: Tensor, length: Tensor, inputs: int, outputs: int) -> Tensor:
    """Pillow's antialiased bilinear filter for N stretches of one axis: [N, outputs, inputs]."""
    step = (length / outputs)[:, None, None]
    place = torch.arange(inputs, device=start.device) + 0.5 - start[:, None, None]
    centre = (torch.arange(outputs, device=start.device)[:, None] + 0.5) * step
    weights = (1 - (place - centre).abs() / step.clamp(min=1)).clamp(min=0)
    weights = weights * ((place > 0) & (place < length[:, None, None]))
    return weights / weights.sum(-1, keepdim=True)


def _tabulate(mixes: Sequence[Mix], size: tuple[int, int]) -> list[np.ndarray]:
    """The shares [N, 1 + chains], then arrays [N, chains, depth, ...] of what each link does."""
    links = [
        operation
        for mix in mixes
        for _, chain in mix.chains
        for operation in (*chain, *[_NOTHING] * (MAX_CHAIN_DEPTH - len(chain)))
    ]
    shape = (len(mixes), CHAINS, MAX_CHAIN_DEPTH, -1)
    return [
        np.array([(mix.unchanged_share, *(w for w, _ in mix.chains)) for mix in mixes], np.float32),
        np.array([link.table() for link in links], np.float32).reshape(shape),
        np.array([link.matrix(size[1], size[0]) for link in links], np.float32).reshape(shape),
        np.array([(o.name == "autocontrast", o.name == "equalize") for o in links]).reshape(shape),
    ]


def _augmix(views: Tensor, shares: Tensor, *links: Tensor) -> Tensor:
    """Every link both maps levels and warps. At most one of the two changes anything."""
    x = views.repeat_interleave(CHAINS, dim=0)
    for depth in range(MAX_CHAIN_DEPTH):
        tables, matrices, adaptive = (part[:, :, depth].flatten(0, 1) for part in links)
        x = _warp(_map_levels(x, tables, adaptive), matrices.view(-1, 2, 3))
    versions = torch.cat([views[:, None], x.unflatten(0, (-1, CHAINS))], dim=1)
    return torch.einsum("nk,nkcyx->ncyx", shares, versions)


def _map_levels(x: Tensor, tables: Tensor, adaptive: Tensor) -> Tensor:
    """[M, 3, H, W] through tables [M, 256], or where `adaptive` [M, 2] says so, Pillow's
    autocontrast or equalize."""
    indices, levels = x.long().flatten(2), torch.arange(256.0, device=x.device)
    ones = x.new_ones(1).expand(indices.shape)
    counts = x.new_zeros(len(x), 3, 256).scatter_add(2, indices, ones)
    low, high = indices.amin(2, keepdim=True), indices.amax(2, keepdim=True)
    stretched = torch.where(high > low, (levels - low) * 255 / (high - low), levels)
    step = ((indices.shape[2] - counts.gather(2, high)) / 255).floor()
    darker = counts.cumsum(2) - counts
    equalized = torch.where(step > 0, (darker + (step / 2).floor()) / step, levels)
    tables = torch.where(adaptive[:, 0, None, None], stretched, tables[:, None])
    tables = torch.where(adaptive[:, 1, None, None], equalized, tables)
    return tables.floor().clamp(0, 255).gather(2, indices).view(x.shape)


def _warp(x: Tensor, matrices: Tensor) -> Tensor:
    """[M, 3, H, W] through Pillow's affine coefficients [M, 2, 3], with black outside."""
    rows, columns = (torch.arange(side, device=x.device) + 0.5 for side in x.shape[2:])
    a, b, c = matrices[:, None, None].unbind(-1)
    across, down = (a * columns[:, None] + b * rows[:, None, None] + c).unbind(-1)
    grid = 2 * torch.stack([across / len(columns), down / len(rows)], dim=-1) - 1
    inside = (grid.abs() < 1).all(-1)[:, None]
    # Clamping to the outermost pixels' centres is padding_mode="border", which MPS long lacked.
    sides = zip(grid.unbind(-1), (len(columns), len(rows)), strict=True)
    grid = torch.stack([along.clamp(1 / side - 1, 1 - 1 / side) for along, side in sides], dim=-1)
    sampled = F.grid_sample(x, grid, align_corners=False)
    return (sampled + 0.01).floor() * inside  # Pillow truncates.
