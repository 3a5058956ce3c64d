"""StatA: Realistic Test-Time Adaptation of Vision-Language Models (https://arxiv.org/abs/2501.03729)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cliptune.adaptation import Views
from cliptune.engine import TRAINER_REGISTRY, TransductiveTrainer, UnlabelledOptions, option
from cliptune.heads import neighbour_graph
from cliptune.prompts import unit

from .transclip import authors_templates

ROUNDS, UPDATES, LIKELIHOOD_TEMPERATURE = 10, 5, 100
MIN_VARIANCE = 1e-10


@dataclass(frozen=True)
class StatAOptions(UnlabelledOptions):
    ALPHA: float = option(1.0, above=0)  # How many images the anchor counts for.
    SOFT_COUNTS: bool = False  # Count a class's images by their probabilities.
    NEIGHBOURS: int = option(3, least=1)  # Of each image, in the graph.


@TRAINER_REGISTRY.register()
class StatA(TransductiveTrainer):
    """TransCLIP with each Gaussian anchored to its text feature, so that classes may be absent."""

    options: StatAOptions
    revision = 1

    def transduce(self, views: Views) -> Tensor:
        pooled, text = self.pooled(views), self.prototypes()
        features, log_prior = unit(pooled.features), pooled.log_probabilities
        graph, squares = neighbour_graph(features, self.options.NEIGHBOURS), features.square()

        def scatter(labels: Tensor, centres: Tensor) -> Tensor:
            """Each class's squared distances from its centre, summed by soft label: [C, D]."""
            sums, masses = labels.T @ features, labels.sum(0)[:, None]
            return labels.T @ squares - 2 * centres * sums + masses * centres.square()

        def assign(labels: Tensor, means: Tensor, variances: Tensor) -> Tensor:
            precisions = 1 / variances.clamp(min=MIN_VARIANCE)
            distances = squares @ precisions.T - 2 * features @ (means * precisions).T
            distances += (means.square() * precisions - precisions.log()).sum(1)
            fixed = log_prior - distances / LIKELIHOOD_TEMPERATURE
            for _ in range(UPDATES):
                logits = fixed + graph @ labels
                labels = logits.softmax(1)
            return logits.log_softmax(1)

        anchor = scatter(log_prior.exp(), text).sum(0) / len(features)
        logits = assign(log_prior.exp(), text, anchor.expand_as(text))
        for _ in range(ROUNDS):
            labels = logits.exp()
            masses, answers = labels.sum(0)[:, None], labels.argmax(1).bincount(minlength=len(text))
            counts = masses if self.options.SOFT_COUNTS else answers[:, None]
            trust = counts / (counts + self.options.ALPHA)
            means = unit(text.lerp(torch.nn.functional.normalize(labels.T @ features), trust))
            own = scatter(labels, means) / masses.clamp(min=torch.finfo().tiny)
            logits = assign(labels, means, (anchor + (text - means).square()).lerp(own, trust))
        return logits

    def default_templates(self) -> list[str]:
        return authors_templates(self.dataset)
