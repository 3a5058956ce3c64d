"""TPT for Bongard-HOI reasoning (https://arxiv.org/abs/2209.07511)."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from cliptune.adaptation import LabelTokenTuner
from cliptune.data import (
    BongardImage,
    BongardQuery,
    BongardTask,
    Datum,
    UnreadableImage,
    read_bongard_image,
)
from cliptune.engine import (
    TRAINER_REGISTRY,
    Options,
    Scored,
    Skipped,
    Trainer,
    batches,
    option,
    read_batches,
)
from cliptune.prompts import unit


@dataclass(frozen=True)
class BongardOptions(Options):
    N_CTX: int = option(LabelTokenTuner.LENGTH, least=1)  # Random vectors. The default is ours.
    STEPS: int = option(LabelTokenTuner.STEPS, least=1)  # Of AdamW. The default is ours.
    LR: float = option(LabelTokenTuner.LR, above=0)  # The learning rate. The default is ours.


class Problem(NamedTuple):
    """A task with the queries that are asked of it, and where those stand among the items."""

    task: BongardTask
    queries: list[BongardImage]
    positions: list[int]

    @property
    def images(self) -> list[BongardImage]:
        return [*self.task.positives, *self.task.negatives, *self.queries]


def _problems(items: Sequence[Datum]) -> Iterator[Problem]:
    queries = cast(Sequence[BongardQuery], items)
    for task, adjacent in groupby(range(len(queries)), key=lambda at: queries[at].task):
        positions = list(adjacent)
        yield Problem(task, [queries[at].image for at in positions], positions)


@TRAINER_REGISTRY.register()
class BongardTPT(Trainer):
    """For each task, learns a context and two label tokens on the support images alone."""

    options: BongardOptions
    revision = 2
    default_backbone = "RN50"
    solves_tasks = True

    def build_model(self) -> None:
        options = self.options
        self.tuner = LabelTokenTuner(
            self.clip, self.cfg.SEED, options.N_CTX, options.STEPS, options.LR
        )
        # Tasks share images, and each is encoded once. An unreadable one keeps its error.
        self._features: dict[BongardImage, Tensor] = {}
        self._errors: dict[BongardImage, UnreadableImage] = {}

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        for batch in batches(_problems(items), self.test_batch_size):
            self._encode([image for problem in batch for image in problem.images])
            whole = []
            for problem in batch:
                if unreadable := [image for image in problem.images if image in self._errors]:
                    yield Skipped(problem.task.name, str(self._errors[unreadable[0]]))
                else:
                    whole.append(problem)
            if whole:
                yield self._solve(whole)

    def _solve(self, problems: list[Problem]) -> Scored:
        class_features = self.tuner.class_features(
            torch.stack([self._stack(problem.task.positives) for problem in problems]),
            torch.stack([self._stack(problem.task.negatives) for problem in problems]),
        )
        logits = [
            self.clip.logits(self._stack(problem.queries), classes)
            for problem, classes in zip(problems, class_features, strict=True)
        ]
        return Scored([at for problem in problems for at in problem.positions], torch.cat(logits))

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        return super().describe(skipped) | {"bongard_protocol": self.cfg.DATASET.BONGARD_PROTOCOL}

    def _stack(self, images: Sequence[BongardImage]) -> Tensor:
        return torch.stack([self._features[image] for image in images])

    def _encode(self, images: list[BongardImage]) -> None:
        def load(image: BongardImage) -> Tensor:
            return self.prepare(read_bongard_image(image))

        known = ChainMap[BongardImage, Any](self._features, self._errors)
        new = [image for image in dict.fromkeys(images) if image not in known]
        workers = self.cfg.DATALOADER.NUM_WORKERS
        for ready, unreadable in read_batches(new, load, self.test_batch_size, workers):
            self._errors |= {new[at]: error for at, error in unreadable.items()}
            if ready:
                features = unit(self.clip.encode_pixels(list(ready.values())))
                self._features |= {new[at]: one for at, one in zip(ready, features, strict=True)}
