"""TPT for Bongard-HOI reasoning (https://arxiv.org/abs/2209.07511)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

import torch
from torch import Tensor

from cliptune.adaptation import label_tokens
from cliptune.data import BongardImage, BongardQuery, Datum, UnreadableImage, read_bongard_image
from cliptune.engine import TRAINER_REGISTRY, Options, Trainer, option
from cliptune.engine.evaluation import Scored, Skipped
from cliptune.engine.prefetch import batches, prefetch


@dataclass(frozen=True)
class BongardOptions(Options):
    N_CTX: int = option(label_tokens.LENGTH, least=1)
    STEPS: int = option(label_tokens.STEPS, least=1)
    LR: float = option(label_tokens.LR, above=0)


@TRAINER_REGISTRY.register()
class BongardTPT(Trainer):
    """For each task, learns a context and two label tokens on the support images alone."""

    options: BongardOptions
    default_backbone = "RN50"
    solves_tasks = True

    def build_model(self) -> None:
        options = self.options
        self.tuner = label_tokens.LabelTokenTuner(
            self.clip, self.cfg.SEED, options.N_CTX, options.STEPS, options.LR
        )
        # Tasks share images, and each is encoded once. An unreadable one keeps its error.
        self._features: dict[BongardImage, Tensor] = {}
        self._errors: dict[BongardImage, UnreadableImage] = {}

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        queries = cast(Sequence[BongardQuery], items)
        by_task = groupby(range(len(queries)), key=lambda at: queries[at].task)
        for batch in batches(((task, list(ats)) for task, ats in by_task), self.test_batch_size):
            needs = {
                task: [*task.positives, *task.negatives, *(queries[at].image for at in ats)]
                for task, ats in batch
            }
            self._encode([image for images in needs.values() for image in images])
            whole = []
            for task, ats in batch:
                if errors := [
                    self._errors[image] for image in needs[task] if image in self._errors
                ]:
                    yield Skipped(task.name, str(errors[0]))
                else:
                    whole.append((task, ats))
            if whole:
                classes = self.tuner.class_features(
                    torch.stack([self._stack(task.positives) for task, _ in whole]),
                    torch.stack([self._stack(task.negatives) for task, _ in whole]),
                )
                logits = [
                    self.clip.logits(self._stack([queries[at].image for at in ats]), of_task)
                    for (_, ats), of_task in zip(whole, classes, strict=True)
                ]
                yield Scored([at for _, ats in whole for at in ats], torch.cat(logits))

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        return super().describe(skipped) | {"bongard_protocol": self.cfg.DATASET.BONGARD_PROTOCOL}

    def _stack(self, images: Sequence[BongardImage]) -> Tensor:
        return torch.stack([self._features[image] for image in images])

    def _encode(self, images: list[BongardImage]) -> None:
        def load(image: BongardImage) -> tuple[BongardImage, Tensor] | None:
            try:
                return image, self.prepare(read_bongard_image(image))
            except UnreadableImage as error:
                self._errors[image] = error
                return None

        new = [
            i for i in dict.fromkeys(images) if i not in self._features and i not in self._errors
        ]
        loaded = prefetch(load, new, self.cfg.DATALOADER.NUM_WORKERS, self.test_batch_size)
        for batch in batches(filter(None, loaded), self.test_batch_size):
            keys, pixels = zip(*batch, strict=True)
            features = self.image_features(self.clip.normalize(torch.stack(pixels)))
            self._features.update(zip(keys, features, strict=True))
