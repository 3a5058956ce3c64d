"""The linear probe baseline of the CoOp paper (https://arxiv.org/abs/2109.01134)."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from cliptune import CliptuneError
from cliptune.backbone import Clip
from cliptune.engine import TRAINER_REGISTRY, Examples, FittedTrainer, Options, option
from cliptune.heads import Head, logistic_regression
from cliptune.prompts import Checkpoint, LearnedModel

logger = logging.getLogger(__name__)

COARSE_EXPONENTS = (6, 4, 2, 0, -2, -4, -6)
REFINEMENTS = 8
TOLERANCE = 1e-7  # Of the gradient of the summed loss.
NEVER = -1e4  # The bias of a class that has no training image.

Labelled = tuple[Tensor, Tensor]  # Features [N, D] and labels [N].


class LinearHead(LearnedModel):
    def __init__(self, clip: Clip, classnames: Sequence[str]) -> None:
        super().__init__(clip, classnames)
        self.weight = nn.Parameter(torch.zeros(len(classnames), clip.feature_width))
        self.bias = nn.Parameter(torch.zeros(len(classnames)))

    def classify(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        return weights.keys() == {"weight", "bias"}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> Self:
        known = checkpoint.metadata.get("classnames", [])
        return super().from_checkpoint(_rows_for(checkpoint, known, classnames), clip, classnames)


def _rows_for(checkpoint: Checkpoint, known: list[Any], wanted: Sequence[Any]) -> Checkpoint:
    """A probe carries over to a subset of its classes, as from ImageNet to ImageNet-A."""
    if known == list(wanted):
        return checkpoint
    if len(set(known)) < len(known) or not set(wanted) <= set(known):
        raise checkpoint.mismatch("it is not a linear probe that knows all these classes.")
    rows = [known.index(name) for name in wanted]
    return replace(
        checkpoint, weights={key: part[rows] for key, part in checkpoint.weights.items()}
    )


@dataclass(frozen=True)
class LinearProbeOptions(Options):
    # Searched on the validation shots, or without any on a quarter of the training shots.
    C: float = option(None, above=0)


@TRAINER_REGISTRY.register()
class LinearProbe(FittedTrainer):
    """Logistic regression on the image features, with C chosen on the validation shots."""

    options: LinearProbeOptions
    revision = 2

    def build_model(self) -> None:
        self.register_model("probe", LinearHead(self.clip, self.dataset.classnames))

    def fit_features(self, train: Examples) -> dict[str, float]:
        strength = self.options.C or self._choose_strength(_labelled(train))
        fitted = _fit(_labelled(train), strength, self.dataset.num_classes, polish=True)
        self.model.load_state_dict({"weight": fitted.weight, "bias": fitted.bias})
        return {"C": strength}

    def _choose_strength(self, train: Labelled) -> float:
        if validation := self.validation_examples():
            val = _labelled(validation)
        else:
            logger.info("With no validation images, C is chosen on a quarter of the shots.")
            held_out = torch.zeros_like(train[1], dtype=torch.bool)
            for label in train[1].unique():
                members = (train[1] == label).nonzero()[:, 0]
                held_out[members[: (len(members) + 2) // 4]] = True
            if not held_out.any():
                return 1.0
            val, train = ((train[0][part], train[1][part]) for part in (held_out, ~held_out))

        @cache
        def accuracy(exponent: float) -> float:
            logits = _fit(train, 10.0**exponent, self.dataset.num_classes)(val[0])
            return float((logits.argmax(1) == val[1]).double().mean())

        return 10.0 ** best_exponent(accuracy)

    def checkpoint_metadata(self) -> dict[str, Any]:
        return super().checkpoint_metadata() | {"imagenet_indices": self.dataset.imagenet_indices}

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """Labels tell the rows, whatever their names. Some of ImageNet's are alike: so, indices."""
        known: Any = checkpoint.metadata.get("imagenet_indices")
        wanted: Any = self.dataset.imagenet_indices
        if not (known and wanted):
            known, wanted = checkpoint.labels, self.dataset.shown_labels
        if set(wanted) <= set(known):
            about = checkpoint.metadata | {"classnames": self.dataset.classnames}
            checkpoint = replace(_rows_for(checkpoint, known, wanted), metadata=about)
        super().load_weights(checkpoint)


def _labelled(examples: Examples) -> Labelled:
    return examples.views.raw_features[:, 0].cpu().double(), examples.labels.cpu()


def best_exponent(accuracy: Callable[[float], float]) -> float:
    """log10 of C: the best on a coarse grid, then bisection within a factor of ten of it."""
    best = max(COARSE_EXPONENTS, key=accuracy)
    low, high = best - 1.0, best + 1.0
    for _ in range(REFINEMENTS):
        if accuracy(low) < accuracy(high):
            chosen, low = high, (low + high) / 2
        else:
            chosen, high = low, (low + high) / 2
    return chosen


def _fit(examples: Labelled, strength: float, classes: int, polish: bool = False) -> Head:
    features, labels = examples
    if len(labels.unique()) < 2:
        raise CliptuneError("A linear probe needs training images of at least two classes.")
    # Its loss is a mean, so the penalty's gradient shrinks with C and the number of images.
    tolerance = TOLERANCE / (max(strength, 1) * len(labels))
    stages: list[dict[str, Any]] = [{"C": strength, "tol": tolerance, "max_iter": 1000}]
    if polish:  # L-BFGS stops once the loss is flat, which rounding decides.
        stages.append({"solver": "newton-cg", "tol": tolerance / 1000, "max_iter": 3})
    head = logistic_regression(features, labels, classes, *stages)
    head.bias[labels.bincount(minlength=classes) == 0] = NEVER
    return head
