"""A backbone's test transform as plain data, for programs that have only Pillow."""

from typing import Any

from torchvision.transforms import CenterCrop, Resize

from cliptune.errors import CliptuneError

from .image_model import Preprocess
from .transformers_processor import ResizeAndCrop


def describe_resizing(preprocess: Preprocess) -> dict[str, Any]:
    """docs/formats.md says what the keys mean."""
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
