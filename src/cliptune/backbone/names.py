"""What a backbone may be called."""

import os
from pathlib import Path

from torch import nn

from cliptune.errors import CliptuneError

DEFAULT_BACKBONE = "ViT-B/16"
SIGLIP = "google/siglip-base-patch16-224"  # The default for one's own pictures.
# OpenAI trained with QuickGELU. The architectures without the suffix load the same weights
# into another activation, and only score worse.
OPENAI_ARCHITECTURES = {
    "RN50": "RN50-quickgelu",
    "RN101": "RN101-quickgelu",
    "ViT-B/32": "ViT-B-32-quickgelu",
    "ViT-B/16": "ViT-B-16-quickgelu",
    "ViT-L/14": "ViT-L-14-quickgelu",
    "ViT-L/14@336px": "ViT-L-14-336-quickgelu",
}
BACKBONE_NAMES = (*OPENAI_ARCHITECTURES, "toy")
OTHER_BACKBONES = (
    "a CLIP or SigLIP on the Hub such as google/siglip-base-patch16-224, an open_clip MODEL/TAG, "
    "hf-hub:ORG/REPO, a model's folder or weights file, MODEL:FILE or MODEL/TAG:FILE"
)
TOY_FOLDER = Path(__file__).with_name("toy")

BackboneSource = str | os.PathLike[str] | nn.Module


def backbone_name(source: BackboneSource) -> str:
    if not isinstance(source, str | os.PathLike | nn.Module):
        raise CliptuneError(
            f"A value of type {type(source).__name__} is not a backbone. Give a name, a folder, a "
            "file or a model."
        )
    return type(source).__name__ if isinstance(source, nn.Module) else os.fspath(source)


def from_anywhere(name: str) -> str:
    """A backbone's name that holds in any working folder."""
    architecture, colon, file = name.partition(":")
    if colon and Path(file).expanduser().is_file():
        return f"{architecture}:{Path(file).expanduser().resolve()}"
    path = Path(name).expanduser()
    return str(path.resolve()) if name not in BACKBONE_NAMES and path.exists() else name
