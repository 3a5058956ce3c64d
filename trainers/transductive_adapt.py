"""ADAPT on a whole test set (https://arxiv.org/abs/2508.15568)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cliptune.adaptation import Views, entropy
from cliptune.engine import TRAINER_REGISTRY, TransductiveTrainer, option

from .adapt import GaussianOptions, Gaussians, published_options


@dataclass(frozen=True)
class TransductiveADAPTOptions(GaussianOptions):
    CAPACITY: int = option(6, least=1)


@TRAINER_REGISTRY.register()
class TransductiveADAPT(TransductiveTrainer):
    """ADAPT with its banks filled from the whole test set at once."""

    options: TransductiveADAPTOptions
    revision = 1

    def transduce(self, views: Views) -> Tensor:
        features, logits = self.pooled(views)[:2]
        gaussians = Gaussians(self.prototypes(), self.options.CAPACITY)
        probabilities, doubts = logits.softmax(1), entropy(logits).tolist()
        weights, labels = probabilities.max(1)
        for at, (label, doubt) in enumerate(zip(labels.tolist(), doubts, strict=True)):
            gaussians.bank.offer(label, doubt, features=features[at], weights=weights[at])

        sums, totals = probabilities.T @ features, probabilities.sum(0)
        for label in labels.unique().tolist():  # A class with an empty bank keeps its text feature.
            gaussians.move_mean(label, sums[label], totals[label])
            gaussians.count_class(label)
        gaussians.factorise()
        logits -= self.clip.logit_bias
        return gaussians.scores(features, logits, self.options.TEMPERATURE, features)

    def automatic_options(self) -> dict[str, Any]:
        return published_options(self.dataset)
