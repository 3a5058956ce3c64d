"""What the benchmark runs on: models with random weights, class names and JPEG files."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cliptune.backbone import Clip, Precision, load_clip
from cliptune.backbone.loading import random_clip
from cliptune.backbone.names import SIGLIP
from cliptune.backbone.open_clip_format import IMAGENET_CLASSNAMES
from cliptune.classifier.model.method import build_method

PHOTO_SIZE = (500, 375)  # Typical of ImageNet.
TOY_VIT = {"image_size": 32, "patch_size": 8, "width": 64, "layers": 2}


@dataclass(frozen=True)
class Workload:
    """With `toy`, every model is of the toy's size: a quick check that the cases run."""

    folder: Path
    prec: str = "fp32"
    toy: bool = False

    def random_clip(self, name: str, precision: Precision, tokens: int = 77) -> Clip:
        if name == SIGLIP and not self.toy:
            return load_clip(name, precision)
        parts = {"vision_cfg": TOY_VIT} if self.toy and name.startswith("ViT") else {}
        return random_clip("toy" if self.toy else name, precision, tokens, **parts)

    def method(self, method: str, backbone: str, classes: int, **options: Any) -> Any:
        """A trainer as users get it, but on random weights."""
        return build_method(
            method,
            classnames(classes),
            {"PREC": self.prec, **options},
            {"MODEL.BACKBONE.NAME": backbone, "VERBOSE": False, "OUTPUT_DIR": self.folder / "run"},
            lambda _cfg, precision: self.random_clip(backbone, precision),
        )

    def photos(self, count: int) -> list[Path]:
        rng = np.random.default_rng(0)
        paths = [self.folder / f"{number}.jpg" for number in range(count)]
        for path in paths:
            # Detail at a quarter of the resolution compresses about as a photograph does.
            detail = rng.integers(0, 256, (PHOTO_SIZE[1] // 4, PHOTO_SIZE[0] // 4, 3), np.uint8)
            Image.fromarray(detail).resize(PHOTO_SIZE).save(path, quality=90)
        return paths


def classnames(count: int) -> list[str]:
    """ImageNet's, evenly spread; past 1,000, new names made of the same words."""
    real = IMAGENET_CLASSNAMES
    if count <= len(real):
        return [real[index * len(real) // count] for index in range(count)]
    words = [word for name in real for word in name.split()]
    rng = random.Random(0)
    names = dict.fromkeys(real)
    while len(names) < count:
        length = len(rng.choice(real).split())
        names[" ".join(rng.choices(words, k=length))] = None
    return list(names)
