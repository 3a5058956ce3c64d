"""The base of the episodic methods, which adapt to one test image at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cliptune.adaptation import Approximation, Views
from cliptune.adaptation.start import Start
from cliptune.engine.config.options import ContextOptions, option
from cliptune.prompts import NAME_POSITIONS, Checkpoint, PromptLearner

from .start import StartedTrainer, ViewOptions

GPU_TUNING_BATCH = 8


@dataclass(frozen=True)
class AdaptiveOptions(ContextOptions, ViewOptions):
    AUGMIX: bool = option(None)
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)
    RAW_META_INPUT: bool = False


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
