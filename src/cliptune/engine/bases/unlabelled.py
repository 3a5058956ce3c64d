"""The bases of the methods that learn from other test images: a stream of them, or all at once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cliptune.adaptation import Views
from cliptune.adaptation.banks import Pooled, pool_confident
from cliptune.adaptation.start import Start
from cliptune.data import Datum
from cliptune.engine.config.options import option
from cliptune.engine.evaluation.loop import stream_order
from cliptune.engine.evaluation.scoring import Scored, Skipped, encode_items, score_features
from cliptune.engine.run.identity import TRAINING_IMAGES, images_digest, relative_path
from cliptune.errors import CliptuneError
from cliptune.prompts import NAME_POSITIONS, expand_templates
from cliptune.prompts.kinds import WrittenPrompts

from .start import MOST_VIEWS, StartedTrainer, ViewOptions

CONFIDENT_SHARE = 0.1  # TPT's.
IMAGES_AT_ONCE = 128


@dataclass(frozen=True)
class UnlabelledOptions(ViewOptions):
    N_VIEWS: int = option(1, least=1, most=MOST_VIEWS)
    AUGMIX: bool = False
    TEMPLATES: tuple[str, ...] = ()
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)


class _FromTemplates(StartedTrainer):
    options: UnlabelledOptions

    def default_templates(self) -> list[str]:
        return [self.dataset.template]

    def build_model(self) -> None:
        templates = tuple(expand_templates(self.options.TEMPLATES or self.default_templates()))
        self.options = replace(self.options, TEMPLATES=templates)
        self._written = WrittenPrompts(self.clip, self.dataset.wordings, templates)
        self.start = Start(self._written)

    def pooled(self, views: Views) -> Pooled:
        """The start's view of each image, from its most confident tenth of the views."""
        parts = [
            pool_confident(part.features, self.untuned_logits(part), CONFIDENT_SHARE)
            for part in map(Views, views.raw_features.split(IMAGES_AT_ONCE))
        ]
        return Pooled(*map(torch.cat, zip(*parts, strict=True)))

    @torch.no_grad()
    def prototypes(self) -> Tensor:
        """Unit [C, D]: the start's class features if it has fixed ones, else the templates'."""
        if getattr(self.start.learner, "meta_net", None) is None:
            with suppress(CliptuneError):
                return self.start.learner.class_features()[0]
        return self._written.class_features()[0]

    def identity(self) -> dict[str, Any]:
        labelled = [*self.dataset.train_x, *self.dataset.val] if self.uses_labels else []
        return super().identity() | {TRAINING_IMAGES: images_digest(self.dataset, labelled)}

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        described = super().describe(skipped)
        if self.evaluation == "stream":
            described["stream_order"] = self._rows_as_seen({*skipped})
        return described | {"shots": self.cfg.DATASET.NUM_SHOTS if self.uses_labels else None}

    def _rows_as_seen(self, skipped: set[str]) -> list[int]:
        paths = [relative_path(self.dataset, item) for item in self.test_items()]
        read = [index for index, path in enumerate(paths) if path not in skipped]
        rows = {index: row for row, index in enumerate(read)}
        return [rows[index] for index in stream_order(len(paths), self.cfg.SEED) if index in rows]


class OnlineTrainer(_FromTemplates):
    """Sees the test images one by one, with a memory. It writes `initial_state` and `step`."""

    evaluation = "stream"
    _memory: tuple[Any] | None = None

    def initial_state(self) -> Any:
        """The empty memory. Keep in it all that carries over, and nothing on `self`."""
        raise NotImplementedError

    def step(self, state: Any, views: Views) -> Tensor:
        """One image's views [1, N, D] -> logits [1, C]. Update `state` in place."""
        raise NotImplementedError

    def reset(self) -> None:
        """Forget every image. Otherwise the memory lasts from one call of `score` to the next."""
        self._memory = None

    def test(self, split: str | None = None) -> float:
        self.reset()
        return super().test(split)

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        (state,) = self._memory = self._memory or (self.initial_state(),)

        def steps(features: Tensor) -> Tensor:
            return torch.cat([self.step(state, Views(views[None])) for views in features])

        return score_features(self, items, encode_items(self, items, self.view_encoder), steps)


class TransductiveTrainer(_FromTemplates):
    """Sees all the test images together. It writes `transduce`."""

    evaluation = "whole_set"

    def transduce(self, views: Views) -> Tensor:
        """The views of all B images [B, N, D] -> logits [B, C]."""
        raise NotImplementedError

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        if not items:
            return
        examples = self.features_of(items)
        yield from examples.skipped
        with torch.no_grad():
            logits = self.transduce(examples.views)
        yield Scored(examples.positions, logits, examples.views.raw_features[:, 0])
