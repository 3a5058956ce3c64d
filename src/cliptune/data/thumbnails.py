"""Thumbnails of small pictures, by which their copies can be found.

An encoder enlarges such a picture, and sees its compression as clearly as its content.
"""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .images import UnreadableImage, naming_failures, open_header
from .pictures import Picture, open_picture

MAX_SIDE, THUMBNAIL_SIDE = 128, 16


def thumbnail_if_small(picture: Picture) -> Tensor | None:
    """Grey, [16, 16]. Of a large file only the header is read."""
    with suppress(UnreadableImage):
        if isinstance(picture, str | os.PathLike):
            with naming_failures(picture), Path(picture).expanduser().open("rb") as file:
                if max(open_header(file).size) > MAX_SIDE:
                    return None
        if max((image := open_picture(picture)).size) <= MAX_SIDE:
            grey = image.convert("F").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
            return torch.from_numpy(np.array(grey))
    return None
