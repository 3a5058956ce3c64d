"""Several labels a picture, or none: each class gets a probability of its own.

As for one label, a candidate is a weighted sum of parts, fitted to held-out logits. The parts are
zero-shot and ridge regressions, and each class also has an offset.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .choice import Candidate, Choice, FeatureSet, handicapped, mixture, winner
from .folds import folds_of_groups
from .head import Head
from .learners import ridge_regression
from .stacking import MAX_LOGITS
from .training_set import TrainingSet, sample_of

ZERO_SHOT, RIDGE = "Zero-shot", "ridge"
# Before any picture is seen: the spread of a class's offset, and of a weight, in logits.
OFFSET_SPREAD, WEIGHT_SPREAD = 1.0, 5.0


def choose_for_several(
    training: TrainingSet, zero_shot: Head, seed: int, feature_sets: Sequence[FeatureSet]
) -> Choice:
    everything, nothing = torch.arange(len(training.targets)), torch.empty(0, training.classes)
    if not (folds := folds_of_groups(training, seed)):
        chosen = Candidate(ZERO_SHOT, zero_shot, {}, nothing, None)
        return Choice([chosen], chosen, [], everything[:0], nothing)
    lengths = {RIDGE: 1} | {one.name: one.length for one in feature_sets}
    recipes = {ZERO_SHOT: [ZERO_SHOT], f"{ZERO_SHOT} + {RIDGE}": [ZERO_SHOT, RIDGE]}
    for further in feature_sets:
        recipes[f"{ZERO_SHOT} + {RIDGE}, {further.name}"] = [ZERO_SHOT, RIDGE, further.name]
    # Some names are nearer than others to every picture.
    centred = Head.linear(zero_shot.weight, zero_shot.bias - zero_shot(training.features).mean(0))

    def learned(part: str, pictures: Tensor = everything) -> Head:
        if part == ZERO_SHOT:
            return centred
        return ridge_regression(training.leading(lengths[part]).rows(pictures))

    parts = {part: torch.empty(training.targets.shape) for part in (ZERO_SHOT, *lengths)}
    for part, logits in parts.items():
        for fold in folds:
            logits[fold.held_out] = learned(part, fold.train)(training.features[fold.held_out])
    of_all, held_out = cache(learned), torch.cat([fold.held_out for fold in folds])

    def candidates(pictures: Tensor) -> tuple[dict[str, Candidate], str]:
        """By these pictures' labels alone, and the best one's name."""
        found, merits = {}, {}
        for name, own in recipes.items():
            stacked = torch.stack([parts[part] for part in own])
            factors, offsets = stack_sigmoids(stacked[:, pictures], training.targets[pictures])
            logits = torch.tensordot(factors, stacked, 1) + offsets
            loss = float(log_loss(logits[pictures], training.targets[pictures]))
            weights = dict(zip(own, factors.tolist(), strict=True))
            head = mixture(of_all, weights) + Head.linear(zero_shot.weight[:, :0], offsets)
            found[name] = Candidate(name, head, weights, logits[held_out], loss)
            merits[name] = handicapped(loss, own, feature_sets)
        return found, winner(merits)

    unbiased = []
    for fold in folds:
        others, best = candidates(fold.train)
        unbiased.append(others[best].logits[torch.isin(held_out, fold.held_out)])
    found, best = candidates(everything)
    return Choice(list(found.values()), found[best], folds, held_out, torch.cat(unbiased))


def log_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Of [N, C]: the mean over pictures and classes."""
    return F.binary_cross_entropy_with_logits(logits, targets.to(logits))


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
        loss = log_loss(mixed, targets) * targets.numel() + precisions.double() @ values**2 / 2
        gradient = torch.cat([torch.tensordot(logits, errors), errors.sum()[None], errors.sum(0)])
        return float(loss), (gradient + precisions * values).numpy()

    bounds = [(0, None)] * parts + [(None, None)] * (1 + classes)
    found = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds)
    weights, shared, own = torch.from_numpy(found.x).split([parts, 1, classes])
    return (weights / spreads).float(), (shared + own).float()
