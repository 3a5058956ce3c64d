"""The bases of the methods that learn from the test images: from each, a stream, or all."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.adaptation import ViewMaker, Views
from cliptune.adaptation.approximation import Approximation
from cliptune.adaptation.banks import Pooled, pool_confident
from cliptune.adaptation.start import Start
from cliptune.adaptation.views import AREA
from cliptune.backbone.image_only import NO_ENCODER, load_image_only
from cliptune.data import Datum
from cliptune.engine.config.options import ContextOptions, Options, option
from cliptune.engine.evaluation.journal import stream_order
from cliptune.engine.evaluation.scoring import Scored, Skipped, encode_items, score_features
from cliptune.engine.evaluation.tasks import Solver, Task
from cliptune.engine.run.identity import TRAINING_IMAGES, images_digest, relative_path
from cliptune.errors import CliptuneError
from cliptune.features.encoders import ImageEncoder, SecondEncoder
from cliptune.heads.head import checked
from cliptune.prompts import (
    NAME_POSITIONS,
    Checkpoint,
    PromptLearner,
    expand_templates,
    open_checkpoint,
    stored_model,
)
from cliptune.prompts.templates import WrittenPrompts

from .trainer import Trainer

MAX_VIEWS = 1024

GPU_TUNING_BATCH = 8

CONFIDENT_SHARE = 0.1  # TPT's.
IMAGES_AT_ONCE = 128


@dataclass(frozen=True)
class ViewOptions(Options):
    """Those of a method that makes views."""

    N_VIEWS: int = option(64, least=1, most=MAX_VIEWS)  # Counting the centre view.


class StartedTrainer(Trainer):
    """`self.start` is written prompts, or with --model-dir any trained or fitted model."""

    options: Any
    start: Start

    def untuned_logits(self, views: Views) -> Tensor:
        """[B, N, C]."""
        return self.start.logits(views)

    def learned_encoder(self) -> ImageEncoder | None:
        return self.start.learner.learned_encoder()

    @cached_property
    def view_maker(self) -> ViewMaker:
        options = self.options
        return ViewMaker(self.clip.preprocess, options.N_VIEWS, options.AUGMIX, self.cfg.SEED)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if directory:
            self.start_from(open_checkpoint(directory, epoch))

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Begin from a learned model in place of the words."""
        data, position = self.dataset, self.options.CLASS_TOKEN_POSITION
        model = stored_model(checkpoint, self.clip, data.classnames, position, data.template)
        model.serve(checkpoint, data)
        self.start = Start(model, getattr(self.options, "RAW_META_INPUT", False))
        self.started_from = [checkpoint]


@dataclass(frozen=True)
class AdaptiveOptions(ContextOptions, ViewOptions):
    """Those of an episodic method."""

    # Off on ImageNet and its shifts, and else on. CTPT has it on for the shifts too.
    AUGMIX: bool = option(None)
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)  # Where the name stands.
    RAW_META_INPUT: bool = False  # Give CoCoOp's network the raw feature, as TPT's code does.
    MIN_AREA: float = option(AREA[0], above=0, most=1)  # The least share that a crop covers.
    KEEP_SHAPE: bool = False  # Crops are shaped like the picture, and not like a square.


class AdaptiveTrainer(StartedTrainer):
    """A method that looks at many views of each test image. It writes only `adapt`."""

    options: AdaptiveOptions
    can_start_from_coop = can_approximate = True

    def adapt(self, views: Views) -> Tensor:
        """The views of B images -> logits [B, C].

        Begin from `self.start` and keep nothing. A method with a memory is an `OnlineTrainer`.
        """
        raise NotImplementedError

    def answer_reach(self, centre: Views, logits: Tensor) -> float:
        """For --approximate: the most of view 0's lead, in logits, that `adapt` could take away."""
        return math.inf

    def automatic_options(self) -> dict[str, Any]:
        return {"AUGMIX": self.dataset.family == "other"}

    @cached_property
    def view_maker(self) -> ViewMaker:
        area, shape = self.options.MIN_AREA, self.options.KEEP_SHAPE
        return replace(super().view_maker, min_area=area, keeps_shape=shape)

    def build_model(self) -> None:
        context = self.options.initial_context(self.clip)
        position = self.options.CLASS_TOKEN_POSITION
        learner = PromptLearner(self.clip, self.dataset.classnames, context, position)
        self.start = Start(learner, self.options.RAW_META_INPUT)

    def start_from(self, checkpoint: Checkpoint) -> None:
        asked, is_first = self.options.N_CTX, not self.started_from
        super().start_from(checkpoint)
        if not self.start.is_context:
            return
        length, position = self.start.learner.length, self.start.learner.position
        if is_first and asked not in (length, type(self.options).N_CTX):
            raise checkpoint.mismatch(
                f"its context length is {length} and N_CTX is {asked}. Leave N_CTX out."
            )
        self.options = replace(self.options, N_CTX=length, CLASS_TOKEN_POSITION=position)

    @property
    def test_batch_size(self) -> int:
        if not self.start.is_context:  # Only a context has a copy for each image of a batch.
            return 1
        # On a CPU one image's text pass already fills the cores, and a batch only costs memory.
        return self.cfg.TEST.TUNING_BATCH or (1 if self.precision.on_cpu else GPU_TUNING_BATCH)

    def prepare(self, image: Image.Image) -> Any:
        encoder = self.view_encoder
        return encoder.prepare_in_part(image) if self.approximation else encoder.prepare(image)

    def infer(self, prepared: Sequence[Any]) -> Tensor:
        if self.approximation:
            logits = torch.cat([self._approximately(self.approximation, one) for one in prepared])
        else:
            logits = self.adapt(self.view_encoder.encode(prepared))
        self.view_encoder.keep(prepared)
        return logits

    def _approximately(self, approximation: Approximation, prepared: Any) -> Tensor:
        """Each image alone, so that no answer depends on the batch."""
        first_views = partial(self.view_encoder.first_views, prepared)
        count = self.view_maker.count
        return approximation.classify(
            first_views, count, self.untuned_logits, self.adapt, self.answer_reach
        )


@dataclass(frozen=True)
class UnlabelledOptions(ViewOptions):
    """Those of an online or a transductive method."""

    N_VIEWS: int = option(1, least=1, most=MAX_VIEWS)  # The surest tenth is averaged.
    AUGMIX: bool = False  # Whether the random views get AugMix.
    TEMPLATES: tuple[str, ...] = ()  # By default the authors' for a benchmark, else the dataset's.
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)  # For CoOp's own files.


class _FromTemplates(StartedTrainer):
    options: UnlabelledOptions

    def default_templates(self) -> list[str]:
        return [self.dataset.template]

    def build_model(self) -> None:
        templates = tuple(expand_templates(self.options.TEMPLATES or self.default_templates()))
        self.options = replace(self.options, TEMPLATES=templates)
        self._written = WrittenPrompts(self.clip, self.dataset.wordings, templates, self._store)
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

    def task_solver(self, items: Sequence[Datum]) -> Solver:
        views = self.features_of(items).views

        def solve(task: Task) -> np.ndarray:
            logits = self._solve(views, torch.from_numpy(task.images), task.batch_size)
            names = [items[at].impath for at in task.images]
            return checked(logits, names).argmax(1).numpy()

        return solve

    def _solve(self, views: Views, images: Tensor, batch_size: int) -> Tensor:
        """The logits of these images in this order, with no memory of any others."""
        raise NotImplementedError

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

    @property
    def images_a_step(self) -> int:
        """With more than one, `step` gets up to that many images together."""
        return 1

    def reset(self) -> None:
        """Forget every image. Otherwise the memory lasts from one call of `score` to the next."""
        self._memory = None

    @contextmanager
    def scratch_memory(self) -> Iterator[None]:
        """Goes on from a copy of the memory, and afterwards takes up the original again."""
        kept = self._memory
        self._memory = copy.deepcopy(kept, {id(one): one for one in (self, self.clip)})
        try:
            yield
        finally:
            self._memory = kept

    def test(self, split: str | None = None) -> float:
        self.reset()
        return super().test(split)

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        (state,) = self._memory = self._memory or (self.initial_state(),)

        size = self.images_a_step if self.images_a_step > 1 else 0
        encoded = encode_items(self, items, self.view_encoder, size=size)
        return score_features(self, items, encoded, partial(self._steps, state))

    def _steps(self, state: Any, features: Tensor) -> Tensor:
        parts = features.split(self.images_a_step)
        return torch.cat([self.step(state, Views(part)) for part in parts])

    def _solve(self, views: Views, images: Tensor, batch_size: int) -> Tensor:
        return self._steps(self.initial_state(), views.raw_features[images])


class TransductiveTrainer(_FromTemplates):
    """Sees all the test images together. It writes `transduce`."""

    evaluation = "whole_set"

    def transduce(self, views: Views) -> Tensor:
        """The views of all B images [B, N, D] -> logits [B, C]."""
        raise NotImplementedError

    @property
    def second_encoder(self) -> str:
        """An image model of timm's or transformers', whose features are then `views.second`."""
        return NO_ENCODER

    @cached_property
    def _encoders(self) -> list[Any]:
        if self.second_encoder.lower() in ("", NO_ENCODER):
            return [self.view_encoder]
        return [self.view_encoder, SecondEncoder(load_image_only(self.second_encoder, self.clip))]

    def identity(self) -> dict[str, Any]:
        seconds = [one.model.fingerprint[:16] for one in self._encoders[1:]]
        return super().identity() | ({"the second encoder's digest": seconds} if seconds else {})

    def _solve(self, views: Views, images: Tensor, batch_size: int) -> Tensor:
        parts = images.split(batch_size)
        return torch.cat([self.transduce(views.of_images(part)) for part in parts])

    def score(self, items: Sequence[Datum]) -> Iterator[Scored | Skipped]:
        if not items:
            return
        examples = self.features_of(items)
        yield from examples.skipped
        with torch.no_grad():
            logits = self.transduce(examples.views)
        yield Scored(examples.positions, logits, examples.views.raw_features[:, 0])
