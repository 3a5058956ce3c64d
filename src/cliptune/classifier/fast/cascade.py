"""Which model answers which picture, and the random checks that keep the small one honest."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, compress
from random import Random
from typing import Any

import torch
from torch import Tensor

from cliptune import ranks
from cliptune.data import UnreadableImage
from cliptune.data.labels.cells import INT8, SMALL, WHOLE
from cliptune.data.pictures import Picture
from cliptune.errors import CliptuneError
from cliptune.heads.imitation import within_budget

from ..model.base import Model
from ..prediction import Prediction
from .small import FIRST_KEPT, Small
from .whole import Outcome, Whole

logger = logging.getLogger(__name__)

BUDGET = 0.007  # The share of the answers that the small model is expected to change.
STRETCH = 256  # Pictures. None of their answers is given until their checks have passed.
CHECKS = 4  # In a stretch, at least.
TOLERATED = 1.25  # Times the error that was allowed for.
MIN_PICTURES = 200  # That are not in the cache. Fewer do not repay the learning.
MIN_LEARNED = 300  # If fewer are in the cache, a random sample of the archive makes them up.
# The small model is given up if it has answered less than this share of so many pictures in a row.
MIN_USE, PATIENCE = 0.1, 4 * STRETCH
CHECKED, DIFFERED, EXPECTED = "checked", "differed", "expected"


def fast_or_whole(
    model: Model, archive: Collection[Any], own: Sequence[Picture]
) -> "Cascade | Model":
    """`own` are the pictures that the classifier has learned from. Every process calls it, and the
    first gives the pictures.
    """
    started, reason = time.monotonic(), why_not_fast(model)
    if not reason:
        cascade = Cascade(model)
        if not (reason := cascade.learn(archive, own)):
            logger.info(
                "These answers are approximate. Learning took %.1f s.", time.monotonic() - started
            )
            return cascade
    logger.warning("The whole classifier answers, as --fast would not pay. %s", reason)
    return model


def why_not_fast(model: Model) -> str:
    """Nothing, if it may be."""
    try:
        model.config.task.check_can("a small model")
        tower = model.fixed().clip
    except CliptuneError:
        return "It is for classifiers that `fit` makes from classes, and for zero-shot."
    if tower.device.type != "cpu":
        return "The small model runs on the CPU, which is slower than this device."
    return "" if tower.is_slow else "Its backbone is small already."


class Cascade:
    """It predicts as a `Model` does."""

    sees_other_pictures = False

    def __init__(self, model: Model) -> None:
        self._whole, self._random = Whole(model), Random(model.config.checked_seed)
        self._small: Small | None = None
        self._tally: Counter[str] = Counter()
        self._since_of_use, self._checks, self._caution = 0, CHECKS, 1.0

    def learn(self, archive: Collection[Any], own: Sequence[Picture]) -> str:
        """Returns why it is not worth it, if it is not."""
        whole = self._whole
        cached, others, to_encode = ranks.on_first(lambda: self._draw(archive, own))
        if to_encode < MIN_PICTURES:
            return f"Fewer than {MIN_PICTURES} of the pictures have yet to be encoded."
        whole.measure_noise([*cached, *others])
        try:
            self._small = small = Small(whole.model)
        except CliptuneError as error:
            logger.warning("Going on without the small model. %s", error)
            return "" if whole.int8 else "It has no cheaper model."
        cached, others = (
            ranks.shard(cached),
            ranks.shard(others[: max(MIN_LEARNED - len(cached), 0)]),
        )
        answers = [*whole.exactly(cached), *whole.nearly(others)]
        features = small.encode([*cached, *others], cached=True)
        parts = ranks.all_gather([(features[at].clone(), answers[at]) for at in features])
        small.learn(chain.from_iterable(parts))
        whole.expected_to_differ = 0  # None of those answers has been given.
        return ""

    def _draw(self, archive: Collection[Any], own: Sequence[Picture]) -> tuple[Any, Any, float]:
        """Pictures that are in the cache, a sample of the archive's others, and their number."""
        drawn = set(self._random.sample(range(len(archive)), min(len(archive), FIRST_KEPT)))
        sample = [picture for at, picture in enumerate(archive) if at in drawn]
        self._random.shuffle(sample)
        is_cached = list(map(self._whole.is_cached, sample))
        others = list(compress(sample, (not one for one in is_cached)))
        cached = [*compress(sample, is_cached), *filter(self._whole.is_cached, own[:FIRST_KEPT])]
        return cached[:FIRST_KEPT], others, len(archive) * len(others) / max(len(sample), 1)

    def predict(
        self, pictures: Sequence[Picture]
    ) -> Iterator[tuple[int, Prediction] | UnreadableImage]:
        for start in range(0, len(pictures), STRETCH):
            for at, one in enumerate(self._stretch(pictures[start : start + STRETCH]), start):
                if isinstance(one, Prediction):
                    self._tally[str(one.answered_by)] += 1
                yield (at, one) if isinstance(one, Prediction) else one

    def _stretch(self, pictures: Sequence[Picture]) -> list[Outcome]:
        is_cached = list(map(self._whole.is_cached, pictures))
        exact = iter(self._whole.exactly(list(compress(pictures, is_cached))))
        new = iter(self._new(list(compress(pictures, (not one for one in is_cached)))))
        return [next(exact if one else new) for one in is_cached]

    def _new(self, pictures: Sequence[Picture]) -> list[Outcome]:
        small, answers = self._small, dict[int, Outcome]()
        features = small.encode(pictures) if small else {}
        guessed = self._guess(small, pictures, features, answers) if small else {}
        rest = [at for at in range(len(pictures)) if at not in answers and at not in guessed]
        answers |= zip(rest, self._whole.nearly([pictures[at] for at in rest]), strict=True)
        if small:
            small.learn((features[at], one) for at, one in answers.items() if at in features)
            is_of_use = len(guessed) > MIN_USE * len(pictures)
            self._since_of_use = 0 if is_of_use else self._since_of_use + len(pictures)
            if self._since_of_use >= PATIENCE:
                logger.warning("The small model is too seldom sure to pay, and is left out now.")
                self._small = None
        return [guessed.get(at) or answers[at] for at in range(len(pictures))]

    def _guess(
        self,
        small: Small,
        pictures: Sequence[Picture],
        features: dict[int, Tensor],
        answers: dict[int, Outcome],
    ) -> dict[int, Prediction]:
        """The guesses that stand. The whole classifier's answers are added to `answers`.

        If a check fails, or its scores are further off than was allowed for, it learns from these
        answers, and guesses again with more caution and more checks.
        """
        while small.imitation and (left := [at for at in features if at not in answers]):
            rows = torch.stack([features[at] for at in left])
            logits, risks, is_unfamiliar = small.imitation(rows, self._caution)
            is_kept = within_budget(risks, BUDGET * len(pictures)).tolist()
            guessed = dict(compress(zip(left, small.predictions(logits), strict=True), is_kept))
            # An unfamiliar picture may be the edge of something new.
            checks = self._checks + int(is_unfamiliar.sum())
            drawn = self._random.sample(list(guessed), min(checks, len(guessed)))
            checked = {at: guessed.pop(at) for at in drawn}
            asked = [at for at in left if at not in guessed]
            answers |= zip(asked, self._whole.nearly([pictures[at] for at in asked]), strict=True)
            failed = sum(getattr(answers[at], "name", "") != checked[at].name for at in checked)
            self._tally.update({CHECKED: len(checked), DIFFERED: failed})
            error = small.error([(features[at], answers[at]) for at in asked])
            has_passed = not failed and error <= TOLERATED * self._caution
            self._caution = error if error > TOLERATED else 1.0
            self._checks = min(
                max(self._checks // 2 if has_passed else 2 * self._checks, CHECKS), STRETCH
            )
            if has_passed:
                self._tally[EXPECTED] += risks[[at in guessed for at in left]].sum().item()  # type: ignore[assignment]
                return guessed
            small.learn(((features[at], one) for at, one in answers.items()), at_once=True)
        return {}

    def summary(self) -> str:
        """Of all the processes, each of which calls it."""
        own = self._tally + Counter({EXPECTED: self._whole.expected_to_differ})
        tally = sum(ranks.all_gather(own), Counter())
        total = max(tally[SMALL] + tally[INT8] + tally[WHOLE], 1)
        return (
            f"The small model gave {tally[SMALL]:,} answers, int8 {tally[INT8]:,} and the whole "
            f"classifier {tally[WHOLE]:,}. About {tally[EXPECTED]:,.0f} "
            f"({tally[EXPECTED] / total:.1%}) are expected to differ from its own. Of "
            f"{tally[CHECKED]:,} random checks of the small model, {tally[DIFFERED]:,} differed, "
            "and were corrected."
        )
