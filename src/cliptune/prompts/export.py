"""A learned prompt as a classifier matrix that needs nothing of cliptune."""

import json
from pathlib import Path

import safetensors.torch
import torch

from cliptune.backbone.loading import OPENAI_ARCHITECTURES
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically

from .learner import PromptLearner

EXPORT_FORMAT = 1


@torch.no_grad()
def export_classifier(prompt: PromptLearner, path: Path) -> None:
    """Writes `weight` [C, D] with unit rows, `logit_scale` and, for SigLIP, `logit_bias`."""
    if prompt.meta_net is not None:
        raise CliptuneError(
            "A CoCoOp prompt depends on the image, so it is no fixed matrix. "
            "Use it through `cliptune predict --method CoCoOp --prompt`."
        )
    tensors = {
        "weight": prompt()[0].cpu().contiguous(),
        "logit_scale": torch.tensor(prompt.clip.logit_scale),
    }
    if prompt.clip.logit_bias:
        tensors["logit_bias"] = torch.tensor(prompt.clip.logit_bias)
    metadata = {
        "format": "pt",  # The key that other readers of safetensors expect.
        "cliptune_format": str(EXPORT_FORMAT),
        "backbone": prompt.clip.name,
        "classnames": json.dumps(prompt.classnames),
    }
    if architecture := OPENAI_ARCHITECTURES.get(prompt.clip.name):
        # The like-named architecture without -quickgelu would load too, and score worse.
        metadata |= {"open_clip_model": architecture, "open_clip_pretrained": "openai"}
    write_atomically(path, safetensors.torch.save(tensors, metadata))
