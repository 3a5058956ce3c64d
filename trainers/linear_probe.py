"""The linear probe baseline of the CoOp paper (https://arxiv.org/abs/2109.01134)."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from cliptune.data import Datum
from cliptune.engine import TRAINER_REGISTRY, FewShotTrainer, Options, option
from cliptune.engine.prefetch import batches, prefetch
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import Checkpoint

logger = logging.getLogger(__name__)

COARSE_EXPONENTS = (6, 4, 2, 0, -2, -4, -6)
REFINEMENTS = 8
NEVER = -1e4  # The bias of a class that has no training image.

Examples = tuple[np.ndarray, np.ndarray]  # Features [N, D] and labels [N].


@dataclass(frozen=True)
class LinearProbeOptions(Options):
    C: float = option(None, above=0)


@TRAINER_REGISTRY.register()
class LinearProbe(FewShotTrainer):
    """Logistic regression on the image features, with C chosen on the validation shots."""

    options: LinearProbeOptions
    fixed_settings: ClassVar = {"OPTIM.MAX_EPOCH": 1}

    def build_model(self) -> None:
        self.probe = nn.Linear(self.clip.feature_width, self.dataset.num_classes)
        self.register_model("probe", self.probe)

    def model_inference(self, images: Tensor) -> Tensor:
        return self.probe(self.clip.encode_images(images))

    def run_epoch(self) -> dict[str, float]:
        train = self._examples(list(self.train_loader_x.items))
        strength = self.options.C or self._choose_strength(train)
        self.probe.load_state_dict(_fit(train, strength, self.dataset.num_classes))
        return {"C": strength}

    def _choose_strength(self, train: Examples) -> float:
        if val_items := self.readable(self.dataset.val):
            val = self._examples(val_items)
        else:
            logger.info("With no validation images, C is chosen on a quarter of the shots.")
            held_out = np.zeros(len(train[1]), bool)
            for label in np.unique(train[1]):
                members = np.flatnonzero(train[1] == label)
                held_out[members[: (len(members) + 2) // 4]] = True
            if not held_out.any():
                return 1.0
            val, train = ((train[0][part], train[1][part]) for part in (held_out, ~held_out))

        @cache
        def accuracy(exponent: float) -> float:
            fitted = _fit(train, 10.0**exponent, self.dataset.num_classes)
            logits = val[0] @ fitted["weight"].numpy().T + fitted["bias"].numpy()
            return float(np.mean(logits.argmax(1) == val[1]))

        return 10.0 ** best_exponent(accuracy)

    def _examples(self, items: list[Datum]) -> Examples:
        size, workers = self.test_batch_size, self.cfg.DATALOADER.NUM_WORKERS
        pixels = prefetch(
            lambda datum: self.prepare(self.dataset.read(datum)), items, workers, size
        )
        features = [self.clip.encode_pixels(batch).cpu() for batch in batches(pixels, size)]
        return torch.cat(features).numpy(), np.array([datum.label for datum in items])

    def about_checkpoint(self) -> dict[str, Any]:
        return super().about_checkpoint() | {"imagenet_indices": self.dataset.imagenet_indices}

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """A probe carries over to a subset of its classes, as from ImageNet to ImageNet-A."""
        known: list[Any] = checkpoint.about.get("imagenet_indices") or []
        wanted: list[Any] = self.dataset.imagenet_indices or []
        if not (known and wanted):
            known, wanted = checkpoint.about.get("classnames", []), self.dataset.classnames
        if known != wanted:
            if len(set(known)) < len(known) or not set(wanted) <= set(known):
                raise checkpoint.misfit("it is not a linear probe that knows all these classes.")
            rows = [known.index(name) for name in wanted]
            weights = {key: value[rows] for key, value in checkpoint.weights.items()}
            checkpoint = replace(checkpoint, weights=weights)
        super().load_weights(checkpoint)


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


def _fit(examples: Examples, strength: float, classes: int) -> dict[str, Tensor]:
    """The weights of a linear layer."""
    # Imported here, as every command imports every trainer and scikit-learn takes a second.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if len(set(examples[1])) < 2:
        raise CliptuneError("A linear probe needs training images of at least two classes.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = LogisticRegression(C=strength, max_iter=1000).fit(*examples)
    weight, bias = np.zeros((classes, examples[0].shape[1])), np.full(classes, NEVER)
    # With two classes scikit-learn keeps one row, the second class's against zero.
    bias[model.classes_] = 0
    rows = model.classes_[-len(model.coef_) :]
    weight[rows], bias[rows] = model.coef_, model.intercept_
    return {"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)}
