"""The model that every test image starts from, and its text pass, which is run only once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.peak_memory import release_freed_memory
from cliptune.prompts.encoder import text_encoder, unit
from cliptune.prompts.learner import PromptLearner
from cliptune.prompts.model import LearnedModel

from .view_features import Views


class Start:
    """With `raw_condition`, a meta-net gets the feature before normalisation, as in TPT's code."""

    def __init__(self, learner: LearnedModel, raw_condition: bool = False) -> None:
        self.learner: Any = learner.requires_grad_(False)
        self.is_context = type(learner) is PromptLearner  # CoOp's or CoCoOp's, and nothing more.
        self._raw_condition = raw_condition
        self._class_features: Tensor | None = None
        self._graph: tuple[Tensor, Tensor] | None = None

    def vectors(self, views: Views) -> Tensor:
        """A fresh copy of the context for each image: [B, K, W]."""
        features = self._condition(views)
        return self.learner.vectors(features).expand(len(features), -1, -1).clone()

    def _condition(self, views: Views) -> Tensor:
        return (views.raw_features if self._raw_condition else views.features)[:, 0]

    @torch.no_grad()
    def class_features(self, views: Views) -> Tensor:
        """Unit features [B, C, D] of the untuned model."""
        if not self.is_context or self.learner.meta_net is not None:
            features = self.learner.class_features(self._condition(views))
        elif (features := self._class_features) is None:
            features = self._class_features = self.learner()
        return features.expand(len(views.raw_features), -1, -1)

    @torch.no_grad()
    def logits(self, views: Views) -> Tensor:
        """[B, N, C]."""
        if not self.is_context:
            return self.learner.classify(views.raw_features)
        return self.learner.clip.logits(views.features, self.class_features(views))

    def encoder(self, views: Views, clip: Clip) -> Callable[[Tensor], Tensor]:
        """The prompt's `encode` through `clip`, and for the views' plausible classes if any."""
        learner, classes = self.learner, views.plausible
        if classes is None:
            return learner.encode if clip is learner.clip else text_encoder(clip, learner.tokens)
        untuned, prompts = self.class_features(views), [learner.tokens[c] for c in classes.tolist()]
        encode = text_encoder(clip, prompts, **learner.encoding)

        def encode_all(vectors: Tensor) -> Tensor:
            """Tuning moves all classes much alike, so the others move as these do on average."""
            tuned = encode(vectors)
            drift = torch.mean(tuned - untuned[:, classes], 1, keepdim=True)
            return unit(untuned + drift).index_copy(1, classes, tuned)

        return encode_all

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
