"""A classifier matrix that needs nothing of cliptune."""

import json
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.backbone.loading import OPENAI_ARCHITECTURES
from cliptune.files import write_atomically

# The first has unit rows and no bias for each class. Its readers must not be given one silently.
COSINE_FORMAT, LINEAR_FORMAT = 1, 2


def write_classifier(
    path: Path, clip: Clip, labels: Sequence[str], weight: Tensor, bias: Tensor, takes_unit: bool
) -> None:
    """The layer [C, D] and [C], in the first format if that can hold it."""
    rows = weight / clip.logit_scale
    is_cosine = (rows.norm(dim=1) - 1).abs().max() < 1e-4 and (
        bias - clip.logit_bias
    ).abs().max() < 1e-4
    if takes_unit and is_cosine:
        _write_cosines(path, clip, labels, rows)
    else:
        own = {"cliptune_format": str(LINEAR_FORMAT), "normalize": json.dumps(takes_unit)}
        _write(path, clip, labels, {"weight": weight, "bias": bias}, own)


def _write_cosines(path: Path, clip: Clip, labels: Sequence[str], rows: Tensor) -> None:
    tensors = {"weight": rows, "logit_scale": torch.tensor(clip.logit_scale)}
    if clip.logit_bias:
        tensors["logit_bias"] = torch.tensor(clip.logit_bias)
    _write(path, clip, labels, tensors, {"cliptune_format": str(COSINE_FORMAT)})


def _write(
    path: Path, clip: Clip, labels: Sequence[str], tensors: dict[str, Tensor], own: dict[str, str]
) -> None:
    metadata = {
        "format": "pt",  # The key that other readers of safetensors expect.
        "backbone": clip.name,
        "classnames": json.dumps(list(labels)),
        **own,
    }
    if architecture := OPENAI_ARCHITECTURES.get(clip.name):
        # The like-named architecture without -quickgelu would load too, and score worse.
        metadata |= {"open_clip_model": architecture, "open_clip_pretrained": "openai"}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(tensors, metadata))
