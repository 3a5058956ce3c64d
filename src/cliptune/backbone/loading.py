"""From a backbone's name to a model with its trained weights.

open_clip and transformers take seconds to import, so that waits until a model needs them.
"""

from typing import Any

import torch
from torch import nn

from .clip import Clip
from .names import OPENAI_ARCHITECTURES, TOY_FOLDER, BackboneSource, backbone_name
from .precision import Precision


@torch.inference_mode(False)  # Tuning needs gradients, which such weights would forbid for good.
def load_clip(
    source: BackboneSource, precision: Precision | None = None, fast: bool = True
) -> Clip:
    """Load a backbone by name, or copy a model from open_clip, transformers or `clip.load`."""
    from .formats import adopt_parts, load_parts

    name = backbone_name(source)
    # Building a model draws random weights. That must not move anyone's seeded stream.
    with torch.random.fork_rng(devices=[]):
        parts = adopt_parts(source) if isinstance(source, nn.Module) else load_parts(name)
    return Clip(name, parts, precision or Precision(), fast)


def random_clip(name: str, precision: Precision, context_length: int, **parts: Any) -> Clip:
    """One of `BACKBONE_NAMES` without its weights. For timing only; no backbone name leads here."""
    from .open_clip_format import untrained, with_clip_tokenizer

    architecture = f"local-dir:{TOY_FOLDER}" if name == "toy" else OPENAI_ARCHITECTURES[name]
    model = untrained(architecture, force_context_length=context_length, **parts)
    return Clip(f"{name} with random weights", with_clip_tokenizer(model), precision)
