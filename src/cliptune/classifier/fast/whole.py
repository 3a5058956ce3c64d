"""The whole classifier's answers at less cost: from the cache, or in int8 but for close calls."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from cliptune.backbone import ImageTower
from cliptune.data import UnreadableImage
from cliptune.data.labels.cells import INT8, WHOLE
from cliptune.data.pictures import Picture
from cliptune.features.encoding import is_stored

from ..model.base import Model
from ..prediction import Prediction

NOISE_PICTURES = 24  # Those that are run both ways, to see how far int8 moves the scores.
MAX_RISK = 0.1  # Of a close call that int8 may decide. With a promise to keep, it decides none.

Outcome = Prediction | UnreadableImage


class Whole:
    def __init__(self, model: Model) -> None:
        self.model, self.expected_to_differ = model, 0.0
        self._noise = torch.empty(0)  # [K, C + 1], as `scores_of` has them

    @cached_property
    def int8(self) -> Model | None:
        """None where that is no faster."""
        model, tower = self.model, cast(ImageTower, self.model.image_model)
        if tower.precision.approximate or not tower.gains_by_int8:
            return None
        twin = model.with_config(options=model.config.options | {"PREC": INT8})
        return twin if twin.image_model.precision.name == INT8 else None

    def is_cached(self, picture: Picture) -> bool:
        model = self.model
        return is_stored(model.viewed([picture])[0], model.encoders, model.store)

    def measure_noise(self, pictures: Sequence[Picture]) -> None:
        if not self.int8:
            return
        both = (outcomes(one, pictures[:NOISE_PICTURES], "") for one in (self.model, self.int8))
        if pairs := [two for two in zip(*both, strict=True) if isinstance(two[0], Prediction)]:
            noise = torch.sub(*map(scores_of, zip(*pairs, strict=True)))
            self._noise = torch.cat([noise, -noise])

    def exactly(self, pictures: Sequence[Picture]) -> list[Outcome]:
        return outcomes(self.model, pictures, WHOLE)

    def nearly(self, pictures: Sequence[Picture]) -> list[Outcome]:
        if not (self.int8 and len(self._noise)):
            return self.exactly(pictures)
        found, close_calls = outcomes(self.int8, pictures, INT8), []
        goals = self.model.config.goals
        for at, one in enumerate(found):
            risk = self._risk(one) if isinstance(one, Prediction) else 0.0
            if risk > (0 if goals.recall or goals.precision else MAX_RISK):
                close_calls.append(at)
            else:
                self.expected_to_differ += risk
        exact = self.exactly([pictures[at] for at in close_calls])
        for at, one in zip(close_calls, exact, strict=True):
            found[at] = one
        return found

    def _risk(self, prediction: Prediction) -> float:
        """The share of the noise that would change its answer."""
        decision, own = self.model.config.decision, scores_of([prediction])
        scores = torch.cat([own, own + self._noise])
        is_known = scores[:, -1:] >= decision.unknown_below
        answers = torch.cat([decision.task.answers(scores[:, :-1]) & is_known, is_known], 1)
        return float((answers[1:] != answers[0]).any(1).float().mean())


def outcomes(model: Model, pictures: Sequence[Picture], answered_by: str) -> list[Outcome]:
    """One for each picture, in order."""
    found = list(model.predict(pictures)) if pictures else []
    errors = (one for one in found if isinstance(one, UnreadableImage))
    answers = dict(one for one in found if not isinstance(one, UnreadableImage))
    return [
        replace(answers[at], answered_by=answered_by) if at in answers else next(errors)
        for at in range(len(pictures))
    ]


def scores_of(predictions: Iterable[Prediction]) -> Tensor:
    """[N, C + 1]: the logits that decided, and the familiarity."""
    rows = [np.append(np.asarray(one.logits), one.familiarity or 0) for one in predictions]
    return torch.from_numpy(np.stack(rows)).float()
