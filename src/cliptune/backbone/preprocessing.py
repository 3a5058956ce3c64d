"""A backbone's test transform: from a picture to the pixels that its image tower takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.errors import CliptuneError

MAX_ASPECT = 100
UNCROPPED = "uncropped"  # The key in the `info` of a picture whose edges are to be kept.


@dataclass(frozen=True)
class Preprocess:
    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    centre_view: Callable[[Image.Image], Image.Image]

    @cached_property
    def uncropped(self) -> "Preprocess":
        """It squeezes where this crops; else it is this one."""
        own = self.record()
        if not own["crop_rounding"] or own["resizing"] == "longer side":
            return self
        return replace(self, centre_view=ResizeAndCrop(self.size, self.interpolation, self.size))

    def record(self) -> dict[str, Any]:
        """As plain values. A picture is resized, and then cut or padded to `size`."""
        view: Any = self.centre_view
        steps = [step for step in getattr(view, "transforms", [view]) if hasattr(step, "size")]
        sides = np.ravel(steps[0].size).tolist()
        resizing = "both sides" if len(sides) == 2 else "shorter side"
        if hasattr(steps[0], "longest"):  # open_clip's and timm's, which keep the proportions.
            resizing = "longer side" if steps[0].longest else "shorter side"
        is_cut = resizing != "both sides" or sides != list(self.size)
        rounding = "down" if isinstance(view, ResizeAndCrop) else "nearest"
        return {
            "size": list(self.size),
            "resizing": resizing,
            "resize_to": sides,
            "interpolation": self.interpolation,
            "crop_rounding": rounding if is_cut else None,
            "padding": np.ravel(steps[-1].fill).tolist() if hasattr(steps[-1], "fill") else None,
            "mean": list(map(float, self.mean)),
            "std": list(map(float, self.std)),
        }


def as_pixels(image: Image.Image) -> Tensor:
    """-> uint8 [3, H, W]."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def centre_pixels(image: Image.Image, preprocess: Preprocess) -> Tensor:
    """The test transform: uint8 [3, H, W]."""
    if image.info.get(UNCROPPED) and preprocess.uncropped is not preprocess:
        return as_pixels(preprocess.uncropped.centre_view(image))
    longest = MAX_ASPECT * min(image.size)
    if max(image.size) > longest:  # Resizing all of a thin strip would take gigabytes.
        width, height = (min(side, longest) for side in image.size)
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        image = image.crop((left, top, left + width, top + height))
    return as_pixels(preprocess.centre_view(image))


@dataclass(frozen=True)
class ResizeAndCrop:
    """transformers' own, whose crop can lie a pixel from torchvision's."""

    size: tuple[int, ...]  # The shorter side alone, or the height and the width.
    interpolation: str
    crop: tuple[int, int]

    def __call__(self, image: Image.Image) -> Image.Image:
        in_proportion = (self.size[0] * side // min(image.size) for side in image.size)
        width, height = self.size[::-1] if len(self.size) == 2 else in_proportion
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        height, width = self.crop
        top, left = (image.height - height) // 2, (image.width - width) // 2
        return image.crop((left, top, left + width, top + height))


def describe_resizing(preprocess: Preprocess) -> dict[str, Any]:
    """As plain data, for programs that have only Pillow. docs/deploying.md has the keys."""
    from torchvision.transforms import CenterCrop, Resize

    view: Any = preprocess.centre_view
    if isinstance(view, ResizeAndCrop):
        size, rounding = view.size, "down"
    elif [type(step) for step in view.transforms] in ([Resize], [Resize, CenterCrop]):
        size, rounding = view.transforms[0].size, "nearest"
        size = (size,) if isinstance(size, int) else tuple(size)
    else:
        size = ()
    if not size or (len(size) == 2 and size != preprocess.size):
        raise CliptuneError("This backbone resizes pictures in a way that an export cannot state.")
    return {
        "height": preprocess.size[0],
        "width": preprocess.size[1],
        "shorter_side": size[0] if len(size) == 1 else None,
        "filter": preprocess.interpolation.upper(),
        "crop_rounding": rounding,
    }


def described_preprocess(resizing: dict[str, Any]) -> Preprocess:
    """From `describe_resizing`, for a graph that normalises its own pixels."""
    size, name = (resizing["height"], resizing["width"]), resizing["filter"].lower()
    first = (resizing["shorter_side"],) if resizing["shorter_side"] else size
    view: Any = ResizeAndCrop(first, name, size)
    if resizing["crop_rounding"] == "nearest":
        from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize

        view = Compose([Resize(first, InterpolationMode(name)), CenterCrop(size)])
    return Preprocess(size, (), (), name, view)
