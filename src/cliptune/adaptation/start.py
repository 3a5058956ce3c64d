"""The prompt that every test image starts from, and its text pass, which is run only once."""

from typing import Any

import torch
from torch import Tensor

from cliptune.prompts.learner import PromptLearner
from cliptune.prompts.memory import release_freed_memory

from .view_features import Views


class StartingPrompt:
    """With `raw_condition`, a meta-net gets the feature before normalisation, as in TPT's code."""

    def __init__(self, learner: PromptLearner, raw_condition: bool = False) -> None:
        self.learner = learner.requires_grad_(False)
        self._raw_condition = raw_condition
        self._class_features: Tensor | None = None
        self._graph: tuple[Tensor, Tensor] | None = None

    def vectors(self, views: Views) -> Tensor:
        """A fresh copy of the context for each image: [B, K, W]."""
        features = views.raw_features if self._raw_condition else views.features
        return self.learner.vectors(features[:, 0]).expand(len(features), -1, -1).clone()

    @torch.no_grad()
    def class_features(self, views: Views) -> Tensor:
        """Unit features [B, C, D] of the untuned prompt."""
        if self.learner.meta_net is not None:
            return self.learner.encode(self.vectors(views))
        if self._class_features is None:
            self._class_features = self.learner()
        return self._class_features.expand(len(views.raw_features), -1, -1)

    @torch.enable_grad()
    def differentiable_features(self, untouched_vectors: Tensor) -> Tensor:
        """`class_features` as a function of what `vectors` gave."""
        if self.learner.meta_net is not None:
            return self.learner.encode(untouched_vectors)
        if self._graph is None or len(self._graph[0]) < len(untouched_vectors):
            self._graph = None  # Frees the smaller graph before the larger one is built.
            inputs = untouched_vectors.detach().clone().requires_grad_()
            self._graph = inputs, self.learner.encode(inputs)
            release_freed_memory()
        return _Replay.apply(untouched_vectors, self._graph)


class _Replay(torch.autograd.Function):
    """Gives a recorded output, and sends gradients back through the graph that produced it."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, graph: tuple[Tensor, Tensor]) -> Tensor:
        ctx.graph = graph
        return graph[1].detach()[: len(vectors)].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (inputs, outputs), (gradient,) = ctx.graph, gradients
        with torch.enable_grad():
            used = outputs[: len(gradient)]
        (of_inputs,) = torch.autograd.grad(used, inputs, gradient, retain_graph=True)
        return of_inputs[: len(gradient)], None
