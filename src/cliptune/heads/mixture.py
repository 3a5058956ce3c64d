"""TransCLIP's Gaussian mixture over a set of features."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

ROUNDS, UPDATES, FIRST_MEMBERS = 10, 5, 8
LIKELIHOOD_TEMPERATURE, SHOT_WEIGHT = 100, 50
SIMILARITIES_AT_ONCE = 2**24  # The N by N matrix is never held.


def nearest(queries: Tensor, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The cosines and the indices [Q, count] of each query's nearest features, in order."""
    parts = queries.split(SIMILARITIES_AT_ONCE // len(features) + 1)
    found = [(part @ features.T).topk(min(count, len(features))) for part in parts]
    return torch.cat([one.values for one in found]), torch.cat([one.indices for one in found])


def edges(queries: Tensor, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The pairs [2, E] of a query and one of its nearest features, and their cosines [E].

    The very nearest is left out: for a test image it is the image itself.
    """
    cosines, columns = (part[:, 1:] for part in nearest(queries, features, count + 1))
    rows = torch.arange(len(queries), device=queries.device)[:, None].expand_as(columns)
    return torch.stack([rows.flatten(), columns.flatten()]), cosines.flatten()


def _adjacency(queries: Tensor, features: Tensor, count: int) -> Tensor:
    """Sparse [Q, N]."""
    (pairs, cosines), size = edges(queries, features, count), (len(queries), len(features))
    return torch.sparse_coo_tensor(pairs, cosines / (2 * count), size, check_invariants=False)


def neighbour_graph(features: Tensor, count: int) -> Tensor:
    """Sparse and symmetric [N, N]."""
    graph = _adjacency(features, features, count)
    return (graph + graph.T).coalesce()


class Clusters:
    """Gaussians of one diagonal variance, which start at each class's likeliest images."""

    def __init__(self, features: Tensor, soft_labels: Tensor) -> None:
        self.features, self.soft_labels = features, soft_labels
        sure = soft_labels.topk(min(FIRST_MEMBERS, len(features)), dim=0)
        self.means = F.normalize((sure.values[..., None] * features[sure.indices]).sum(0))
        self.variance = features.new_full(features.shape[1:], 1 / features.shape[1])

    def likelihood(self) -> tuple[Tensor, Tensor]:
        """The Gaussians' part of the logits, as a linear layer: [C, D] and [C]."""
        scaled = self.means / (LIKELIHOOD_TEMPERATURE * self.variance)
        return 2 * scaled, -(self.means * scaled).sum(1)

    def posterior(self) -> Tensor:
        """[N, C], by the Gaussians alone."""
        return F.linear(self.features, *self.likelihood()).softmax(1)

    def update_gaussians(self, *more: tuple[Tensor, Tensor, float]) -> None:
        """Fits them to the soft labels, and to any further features, labels and their weight."""
        groups = [(self.features, self.soft_labels, 1 / len(self.features)), *more]
        sums: Any = sum(weight * (labels.T @ features) for features, labels, weight in groups)
        masses: Any = sum(weight * labels.sum(0) for _, labels, weight in groups)
        squares = sum(weight * features.square().sum(0) for features, _, weight in groups)
        self.means = F.normalize(sums)
        spread = squares - 2 * (self.means * sums).sum(0) + masses @ self.means.square()
        self.variance = (spread / masses.sum()).clamp(min=1e-8)


class Mixture(Clusters):
    """Soft labels [N, C] under those Gaussians, a prior and a graph."""

    def __init__(
        self, features: Tensor, log_prior: Tensor, prior_weight: float, neighbours: int
    ) -> None:
        super().__init__(features, log_prior.exp())
        self._neighbours, self._pull = neighbours, prior_weight * log_prior
        self._graph = neighbour_graph(features, neighbours)
        self._shots, self._shot_labels = features[:0], self.soft_labels[:0].clone()

    def add_shots(self, features: Tensor, labels: Tensor) -> None:
        self._shots, self._shot_labels = features, F.one_hot(labels, len(self.means)).float()
        self._pull += _adjacency(features, self.features, self._neighbours).T @ self._shot_labels
        has_shots = self._shot_labels.any(0)[:, None]
        self.means = torch.where(has_shots, F.normalize(self._shot_labels.T @ features), self.means)

    def solve(self, gamma: float = 0) -> Tensor:
        """Goes on from where it is, and returns the logarithms of the soft labels."""
        weight = SHOT_WEIGHT * gamma / max(len(self._shots), 1)
        for _ in range(ROUNDS):
            self.update_labels()
            self.update_gaussians((self._shots, self._shot_labels, weight))
        return self.update_labels()

    def update_labels(self) -> Tensor:
        weight, bias = self.likelihood()
        fixed = self._pull.addmm(self.features, weight.T).add_(bias)
        for _ in range(UPDATES):
            logits = (self._graph @ self.soft_labels).add_(fixed)
            self.soft_labels = logits.softmax(1)
        return logits.log_softmax(1)
