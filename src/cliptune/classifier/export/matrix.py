"""A linear head as a matrix that needs nothing of cliptune."""

import json
from collections.abc import Callable
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from cliptune.backbone import ImageTower
from cliptune.backbone.names import OPENAI_ARCHITECTURES
from cliptune.backbone.preprocessing import describe_resizing
from cliptune.errors import CliptuneError
from cliptune.prompts import unit

from ..model.base import FixedClassifier, Model
from ..model.config import AUTO

# The first has unit rows and no bias for each class. Its readers must not be given one silently.
COSINE_FORMAT, LINEAR_FORMAT = 1, 2
TRIAL_FEATURES = 16
TOLERANCE = 1e-4  # Of the logits' spread.


class Linear(NamedTuple):
    weight: Tensor  # [C, D]
    bias: Tensor  # [C]
    takes_unit_features: bool


@torch.no_grad()
def as_matrix(model: Model, instead: str) -> bytes:
    """A safetensors file. `instead` is the advice for a classifier that no matrix holds."""
    fixed, name = model.fixed(), model.config.method
    if name == AUTO and not model.config.normal:
        name, instead = "This classifier", f"Fit it with --linear. Or: {instead}"
    if isinstance(head := fixed.head, str):
        raise CliptuneError(f"{name} {head} {instead}")

    def logits(features: Tensor) -> Tensor:
        return model.outputs(head(features.to(fixed.clip.device)).cpu(), None)["logits"]

    if model.has_complement or not (layer := as_linear(logits, _trial_features(fixed))):
        raise CliptuneError(f"{name} is not linear in the features. {instead}")
    if model.config.goals.reject:
        raise CliptuneError("A matrix cannot reject pictures. Add --reject 0, or export ONNX.")
    return _serialized(fixed.clip, model, layer)


def _trial_features(fixed: FixedClassifier) -> Tensor:
    """Random ones, and any that the model stores: far from its keys, Tip-Adapter is linear."""
    width, generator = fixed.clip.feature_width, torch.Generator().manual_seed(0)
    weights = fixed.learned.state_dict().values()
    stored = [rows[:TRIAL_FEATURES].cpu() for rows in weights if rows.shape[1:] == (width,)]
    return torch.cat([torch.randn(TRIAL_FEATURES, width, generator=generator), *stored])


def as_linear(logits: Callable[[Tensor], Tensor], trial: Tensor) -> Linear | None:
    """Reads the layer off the logits of the axes, so that a plugin's head is covered too."""
    along, against = (logits(sign * torch.eye(trial.shape[1])) for sign in (1, -1))
    weight, bias = (along - against).T / 2, (along + against).mean(0) / 2
    expected = logits(trial)
    for takes_unit, features in ((True, unit(trial)), (False, trial)):
        if (features @ weight.T + bias - expected).abs().max() <= TOLERANCE * expected.std():
            return Linear(weight, bias, takes_unit)
    return None


def _serialized(clip: ImageTower, model: Model, layer: Linear) -> bytes:
    """In the first format if that can hold it."""
    config = model.config
    metadata = {
        "format": "pt",  # The key that other readers of safetensors expect.
        "backbone": clip.name,
        "classnames": json.dumps(list(config.classes.labels)),
    }
    metadata |= {key: json.dumps(value) for key, value in config.task.flags.items()}
    if config.viewing.scale.ranges:
        metadata["scale"] = json.dumps(config.viewing.scale.state())
    if model.preprocess is not clip.preprocess:
        metadata["resize"] = json.dumps(describe_resizing(model.preprocess))
    if architecture := OPENAI_ARCHITECTURES.get(clip.name):
        # The like-named architecture without -quickgelu would load too, and score worse.
        metadata |= {"open_clip_model": architecture, "open_clip_pretrained": "openai"}
    rows = layer.weight / clip.logit_scale
    from_cosines = torch.cat([rows.norm(dim=1) - 1, layer.bias - clip.logit_bias])
    if layer.takes_unit_features and from_cosines.abs().max() < 1e-4:
        metadata["cliptune_format"] = str(COSINE_FORMAT)
        tensors = {"weight": rows, "logit_scale": torch.tensor(clip.logit_scale)}
        if clip.logit_bias:
            tensors["logit_bias"] = torch.tensor(clip.logit_bias)
    else:
        metadata["cliptune_format"] = str(LINEAR_FORMAT)
        metadata["normalize"] = json.dumps(layer.takes_unit_features)
        tensors = {"weight": layer.weight, "bias": layer.bias}
    return safetensors.torch.save({k: one.contiguous() for k, one in tensors.items()}, metadata)
