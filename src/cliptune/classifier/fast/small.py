"""The small model, which goes on learning from every answer that the whole classifier gives."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from cliptune.backbone import ImageModel, Precision
from cliptune.backbone.int8 import weight_steps
from cliptune.backbone.preprocessing import Preprocess, ResizeAndCrop
from cliptune.backbone.students import load_student
from cliptune.data.labels.cells import SMALL
from cliptune.data.pictures import Picture
from cliptune.data.viewing import Viewed
from cliptune.features.encoders import SECOND, SecondEncoder, Source
from cliptune.features.encoding import encode
from cliptune.heads.imitation import Imitation

from ..model.base import Model
from ..model.head_model import DEFAULT_ENCODER
from ..prediction import Prediction, predictions_of
from .whole import Outcome, scores_of

SIDE = 98  # At 140 pixels it costs twice as much, and answers only 2 more of 100 pictures.
# It keeps the first pictures that it learns from, and the latest.
FIRST_KEPT, LATEST_KEPT = 1000, 1000
MIN_TAUGHT = 20
GROWTH = 0.15  # It is fitted again after this share of new pictures.


class SmallEncoder(SecondEncoder):
    def __init__(self) -> None:
        network = load_student(DEFAULT_ENCODER, SIDE)
        view = ResizeAndCrop(network.size, "bicubic", network.size)
        preprocess = Preprocess(network.size, network.mean, network.std, "bicubic", view)
        precision = Precision(name="int8" if weight_steps() else "fp32")
        super().__init__(ImageModel(DEFAULT_ENCODER, network.model, preprocess, precision))

    def source_of(self, picture: Picture | Viewed) -> Source:
        return Source.of(picture, SIDE, crops=False)


class Small:
    def __init__(self, teacher: Model) -> None:
        self._teacher, self._encoder = teacher, SmallEncoder()
        self._taught: dict[bytes, tuple[Tensor, Prediction]] = {}
        self._unfitted = 0
        self.imitation: Imitation | None = None

    def encode(self, pictures: Sequence[Picture], cached: bool = False) -> dict[int, Tensor]:
        """Features [D] by position, of those that can be read."""
        teacher = self._teacher
        batches = encode(
            teacher.viewed(pictures), [self._encoder], teacher.store if cached else None
        )
        return {
            at: batch.features[SECOND][row]
            for batch in batches
            for row, at in enumerate(batch.positions)
        }

    def learn(self, answered: Iterable[tuple[Tensor, Outcome]], at_once: bool = False) -> None:
        for features, outcome in answered:
            # A copy would vouch for its original when that is held out.
            key = features[:16].round(decimals=2).numpy().tobytes()
            if isinstance(outcome, Prediction) and key not in self._taught:
                self._taught[key] = features.clone(), outcome
                self._unfitted += 1
        surplus = max(len(self._taught) - FIRST_KEPT - LATEST_KEPT, 0)
        for key in list(islice(self._taught, FIRST_KEPT, FIRST_KEPT + surplus)):
            del self._taught[key]
        is_due = self._unfitted > (0 if at_once else GROWTH * len(self._taught))
        if is_due and len(self._taught) >= MIN_TAUGHT:
            own, (rows, predictions) = (
                self._teacher.config,
                zip(*self._taught.values(), strict=True),
            )
            promised = [goal.label for goal in own.goals.thresholds(own.task, own.classes.labels)]
            scores, self._unfitted = scores_of(predictions), 0
            taught = torch.stack(rows), scores[:, :-1], scores[:, -1]
            self.imitation = Imitation(own.decision, promised, *taught)

    def error(self, answered: Iterable[tuple[Tensor, Outcome]]) -> float:
        """On pictures that it has not learned from, where 1 is what it expects."""
        pairs = [pair for pair in answered if isinstance(pair[1], Prediction)]
        if not (pairs and self.imitation):
            return 1.0
        rows, predictions = zip(*pairs, strict=True)
        errors = self.imitation.errors(torch.stack(rows), scores_of(predictions)[:, :-1])
        return float(errors.square().mean().sqrt())

    def predictions(self, logits: Tensor) -> list[Prediction]:
        own = self._teacher.config
        found = predictions_of(own.task, logits, own.classes.labels)
        return [replace(one, answered_by=SMALL) for one in found]
