"""Several labels a picture, or none: each class gets a probability of its own."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune.data.names import split_labels
from cliptune.errors import CliptuneError
from cliptune.report.metrics import average_precisions, label_set_metrics

from .candidates import ZERO_SHOT, FeatureSet, Mixing, Part, Recipe
from .confidence import Familiarity
from .folds import Split, folds_of_groups
from .head import Head
from .learners import ridge_regression
from .pool import Pool
from .stacking import MAX_LOGITS
from .task import TASKS, Task
from .training_set import TrainingSet, sample_of

RIDGE = "ridge"
# Before any picture is seen: the spread of a class's offset, and of a weight, in logits.
OFFSET_SPREAD, WEIGHT_SPREAD = 1.0, 5.0


class SeveralLabels(Task):
    name = "several labels"
    flags: ClassVar = {"multi_label": True}
    refusals: ClassVar = {
        "a prior": "With several labels a picture, the classes are as common as they are labelled. "
        "Leave --prior out; --recall and --min-precision move a class's threshold.",
        "a trainer": "{method} needs pictures with one label each. Only Auto takes several.",
    }
    not_covered = "No picture has {}, so it will seldom be answered."
    neutral_names = "thing", "scene", "something"
    too_few_to_hold_out = "With fewer than five different pictures, it goes by the names alone."
    pool_veto = 0.0

    def listed(self, label: Any) -> list[Any]:
        if not isinstance(label, list | tuple | set):
            return split_labels(label) if isinstance(label, str) else [label]
        if not all(isinstance(name, str) for name in label):  # [0, 1] could be indices or flags.
            raise CliptuneError(f"Give a picture's several labels as names, and not as {label}.")
        return list(label)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def answers(self, logits: Tensor) -> Tensor:
        return logits > 0

    def margins(self, logits: Tensor, label: int) -> Tensor:
        return logits[:, label]

    def sureness(self, logits: Tensor) -> Tensor:
        return logits.abs().amin(1)

    def chances(self, logits: Tensor, answers: Tensor) -> Tensor:
        return logits.where(answers, -logits).sigmoid().prod(1)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        each = F.binary_cross_entropy_with_logits(logits, targets.to(logits), reduction="none")
        return each.mean(1)

    def metrics(self, logits: Tensor, targets: Tensor, labels: Sequence[str]) -> dict[str, Any]:
        return label_set_metrics(targets.numpy(), logits.numpy(), labels)

    def mean_average_precision(self, logits: Tensor, targets: Tensor) -> float | None:
        each = average_precisions(targets.numpy(), logits.numpy())
        return fmean(each.values()) if each else None

    def folds(self, training: TrainingSet, seed: int, is_cheap: bool) -> list[Split]:
        return folds_of_groups(training, seed)

    def recipes(
        self, training: TrainingSet, zero_shot: Mapping[str, Head], further: Sequence[FeatureSet]
    ) -> dict[str, Recipe]:
        names = next(iter(zero_shot.values()))
        # Some names are nearer than others to every picture.
        written = {ZERO_SHOT: Part.fixed(names.shifted(-names(training.features).mean(0)))}
        ridge = written | {RIDGE: Part(ridge_regression)}
        recipes: dict[str, Recipe] = {ZERO_SHOT: written, f"{ZERO_SHOT} + {RIDGE}": ridge}
        for name, length, is_costly in further:
            wider = {name: Part(ridge_regression, length, is_costly)}
            recipes[f"{ZERO_SHOT} + {RIDGE}, {name}"] = ridge | wider
        return recipes

    def stack(
        self, training: TrainingSet, recipe: Recipe, logits: Tensor, rows: Tensor, weights: Tensor
    ) -> Mixing:
        factors, offsets = stack_sigmoids(logits, targets := training.targets[rows])
        loss = self.losses(torch.tensordot(factors, logits, 1) + offsets, targets).mean()
        return Mixing(dict(zip(recipe, factors.tolist(), strict=True)), offsets, float(loss))

    def with_pool(self, pool: Pool, teacher: Head, labelled: Tensor) -> Head:
        return pool.improve_each_class(teacher, labelled)

    def familiarity(self, training: TrainingSet, text: Tensor) -> tuple[Familiarity, Tensor]:
        """A picture that shows none of the classes may be a familiar one too."""
        return Familiarity.of_pictures(training.narrowed())


SEVERAL_LABELS = TASKS[SeveralLabels.name]


def stack_sigmoids(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """For logits [P, N, C] and targets [N, C], the likeliest weights [P] and offsets [C]."""
    from scipy.optimize import minimize

    parts, rows, classes = logits.shape
    some = sample_of(torch.arange(rows), MAX_LOGITS // classes + 1)
    logits, targets = logits[:, some].double(), targets[some].double()
    spreads = logits.flatten(1).std(1).clamp(min=1e-9)
    logits = logits / spreads[:, None, None]
    # The weights, one offset that all classes share, and each one's own.
    precisions = torch.tensor([WEIGHT_SPREAD] * (parts + 1) + [OFFSET_SPREAD] * classes) ** -2

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.from_numpy(flat)
        weights, shared, own = values.split([parts, 1, classes])
        mixed = torch.tensordot(weights, logits, 1) + shared + own
        errors = mixed.sigmoid() - targets
        loss = F.binary_cross_entropy_with_logits(mixed, targets, reduction="sum")
        loss += precisions.double() @ values**2 / 2
        gradient = torch.cat([torch.tensordot(logits, errors), errors.sum()[None], errors.sum(0)])
        return float(loss), (gradient + precisions * values).numpy()

    bounds = [(0, None)] * parts + [(None, None)] * (1 + classes)
    found = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds)
    weights, shared, own = torch.from_numpy(found.x).split([parts, 1, classes])
    return (weights / spreads).float(), (shared + own).float()
