"""Trained methods, such as CoOp, as candidates beside the heads."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from cliptune.data import UnreadableImage
from cliptune.data.collection import Collection
from cliptune.engine.run.identity import of_trainer
from cliptune.errors import CliptuneError
from cliptune.features.encoders import Source
from cliptune.features.store import key_of
from cliptune.heads import Confidence, Familiarity, Fit, TrainingSet
from cliptune.heads.choice import OutsideLearner
from cliptune.heads.folds import Split
from cliptune.version import __version__

from ..model.config import AUTO, ModelConfig, for_any_method
from ..model.goals import Goals
from ..model.head_model import HeadModel
from ..model.method import trainer_class
from ..model.trainer_model import TrainerModel

logger = logging.getLogger(__name__)


def check_methods(methods: Sequence[str]) -> None:
    for method in methods:
        if not trainer_class(method).trains or method == AUTO:
            raise CliptuneError(
                f"{method} is not trained on labels. Add one such as CoOp or CLIPLoRA."
            )


class TrainedCandidates:
    """Each fold's answers go into the store, so a fit that was stopped goes on from there."""

    def __init__(
        self,
        config: ModelConfig,
        auto: HeadModel,
        examples: Collection,
        training: TrainingSet,
        epochs: int,
    ) -> None:
        self._auto, self._examples, self._training = auto, examples, training
        self._config = config.unfitted(options=for_any_method(config.options), goals=Goals())
        self._epochs = epochs
        self._answers = cache(self._stored_or_computed)
        # With what its options' files hold now, such as the weights that it starts from.
        self._resolved = cache(lambda method: self._untrained(method).options_and_weights())
        self.failures: dict[str, str] = {}

    def learners(self, methods: Sequence[str]) -> dict[str, OutsideLearner]:
        methods = [method for method in methods if method not in self.failures]
        return {method: partial(self._held_out_logits, method) for method in methods}

    def winner(self, fit: Fit) -> tuple[Fit, ModelConfig] | None:
        """The chosen one, trained on all the examples and calibrated; None if that fails."""
        choice: Any = fit.choice
        everything, confidence = torch.arange(len(self._examples)), fit.confidence
        try:
            model = self._trained(fit.name, everything)
        except Exception as error:
            return self._failed(fit.name, error)
        if model.changes_image_tower:
            # It has moved its own training pictures, so their scores would set too high a bar.
            held_out = torch.cat([self._answers(fit.name, fold)[:, -1] for fold in choice.folds])
            confidence = self._confidence(model, everything)
            confidence = replace(confidence, familiarity=confidence.familiarity.knowing(held_out))
            fit = replace(
                fit, familiarities=fit.familiarities.index_put((choice.held_out,), held_out)
            )
        confidence = replace(confidence, logit_factor=choice.chosen.mixing.weights[fit.name])
        return replace(fit, confidence=confidence), model.config

    def _held_out_logits(self, method: str, split: Split) -> Tensor | None:
        try:
            return self._answers(method, split)[:, :-1]
        except Exception as error:  # A plugin may fail in any way, and the others are not to blame.
            return self._failed(method, error)

    def _failed(self, method: str, error: Exception) -> Any:
        self.failures[method] = f"{method} failed, and was left out: {error}"
        logger.warning("%s", self.failures[method])

    def _stored_or_computed(self, method: str, split: Split) -> Tensor:
        """[n, C + 1]: the held-out pictures' logits, and last their familiarity."""
        store, key = self._auto.store, self._key(method, split)
        if store and (stored := store.get(key)) is not None:
            return torch.from_numpy(stored)
        sizes = len(split.train), len(split.held_out)
        logger.info("Training %s on %d pictures, to try it on %d.", method, *sizes)
        model = self._trained(method, split.train)
        pictures = [item.picture for item in self._items(split.held_out)]
        logits = []
        for batch in model.score(pictures):
            if isinstance(batch, UnreadableImage):
                raise batch
            logits.append(batch.logits)
        familiarity = torch.zeros(len(pictures))
        if model.changes_image_tower:
            familiarity = self._confidence(model, split.train).familiarity(model.embed(pictures))
        answers = torch.column_stack([torch.cat(logits), familiarity])
        if store:
            store.put(key, answers.numpy())
        return answers

    def _key(self, method: str, split: Split) -> str:
        own = self._config
        sides = [
            [(Source.of(item.picture).digest, item.labels) for item in self._items(side)]
            for side in (split.train, split.held_out)
        ]
        code = __version__, of_trainer(trainer_class(method)), self._auto.encoders[0].fingerprint
        settings = (
            own.options,
            self._resolved(method),
            self._epochs,
            own.seed,
            own.classes,
            own.viewing,
        )
        return key_of(method, code, settings, sides)

    def _confidence(self, model: TrainerModel, pictures: Tensor) -> Confidence:
        """By the classes' places among the model's own features."""
        features = model.embed([item.picture for item in self._items(pictures)])
        training = replace(self._training.rows(pictures), features=features)
        text: Any = model.name_features()
        return Confidence(text, Familiarity.of_classes(training, text)[0])

    def _trained(self, method: str, pictures: Tensor) -> TrainerModel:
        return self._untrained(method).trained(self._items(pictures), self._epochs)

    def _untrained(self, method: str) -> TrainerModel:
        runtime = replace(self._auto.runtime, uses_cache=False)
        return TrainerModel(replace(self._config, method=method), runtime)

    def _items(self, pictures: Tensor) -> Collection:
        return [self._examples[at] for at in pictures.tolist()]
