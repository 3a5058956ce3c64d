"""A linear head as a matrix that needs nothing of cliptune."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cliptune.engine import Trainer
from cliptune.errors import CliptuneError
from cliptune.prompts import unit
from cliptune.prompts.export import write_classifier

from .readout import Readout

TRIAL_FEATURES = 16
TOLERANCE = 1e-4  # Of the logits' spread.


class Linear(NamedTuple):
    weight: Tensor  # [C, D]
    bias: Tensor  # [C]
    takes_unit_features: bool


@torch.no_grad()
def export_linear(trainer: Trainer, readout: Readout, path: Path) -> None:
    clip, name = trainer.clip, type(trainer).__name__
    instead = f"Export all of it: --output {path.with_suffix('.onnx')}."
    if trainer.learned_encoder() or clip.has_updates or not trainer.reads_features_alone:
        raise CliptuneError(
            f"{name} changes the image tower, which a matrix cannot hold. {instead}"
        )

    def logits(features: Tensor) -> Tensor:
        return readout.outputs(trainer.classify_features(features.to(clip.device)).cpu(), None)[
            "logits"
        ]

    if not (head := as_linear(logits, _trial_features(trainer))):
        raise CliptuneError(f"This classifier of {name}'s is not linear in the features. {instead}")
    if math.isfinite(readout.threshold):
        raise CliptuneError(
            f"A matrix has no threshold to reject by. Add --reject 0. Or: {instead}"
        )
    write_classifier(path, clip, readout.labels, *head)


def _trial_features(trainer: Trainer) -> Tensor:
    """Random ones, and any that the model stores: far from its keys, Tip-Adapter is linear."""
    width, generator = trainer.clip.feature_width, torch.Generator().manual_seed(0)
    weights = getattr(trainer, "learned", torch.nn.Module()).state_dict().values()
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
