"""The evaluation hook of the test-time methods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from cliptune.adaptation import Views
from cliptune.adaptation.start import StartingPrompt
from cliptune.adaptation.view_features import ViewEncoder
from cliptune.adaptation.views import ViewMaker
from cliptune.feature_cache import FeatureCache
from cliptune.prompts.checkpoints import Checkpoint, open_checkpoint
from cliptune.prompts.layout import NAME_POSITIONS
from cliptune.prompts.learner import PromptLearner
from cliptune.prompts.stored import stored_prompt

from .options import ContextOptions, Options, option
from .trainer import Trainer

MOST_VIEWS = 1024
GPU_TUNING_BATCH = 8


@dataclass(frozen=True)
class ViewOptions(Options):
    N_VIEWS: int = option(64, least=1, most=MOST_VIEWS)


@dataclass(frozen=True)
class AdaptiveOptions(ContextOptions, ViewOptions):
    AUGMIX: bool = option(None)
    CLASS_TOKEN_POSITION: str = option("end", choices=NAME_POSITIONS)
    RAW_META_INPUT: bool = False


class AdaptiveTrainer(Trainer):
    """A method that looks at many views of each test image. It writes only `adapt`."""

    options: AdaptiveOptions

    def adapt(self, views: Views) -> Tensor:
        """The views of B images -> logits [B, C].

        Begin from `self.start` and keep nothing, so that no image affects another.
        """
        raise NotImplementedError

    def automatic_options(self) -> dict[str, Any]:
        return {"AUGMIX": self.dataset.family == "other"}

    def build_model(self) -> None:
        context = self.options.initial_context(self.clip)
        position = self.options.CLASS_TOKEN_POSITION
        self._start_at(PromptLearner(self.clip, self.dataset.classnames, context, position))
        self.view_maker = ViewMaker(
            self.clip.preprocess, self.options.N_VIEWS, self.options.AUGMIX, self.cfg.SEED
        )
        cache = FeatureCache(self.cfg.CACHE.LIMIT_GB * 1e9) if self.cfg.CACHE.ENABLED else None
        self.view_encoder = ViewEncoder(self.clip, self.view_maker, cache)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if directory:
            self.start_from(open_checkpoint(directory, epoch))

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Begin every image from a CoOp or CoCoOp prompt in place of the words."""
        position = self.options.CLASS_TOKEN_POSITION
        learner = stored_prompt(checkpoint, self.clip, self.dataset.classnames, position)
        asked = self.options.N_CTX
        if not self.started_from and asked not in (learner.length, type(self.options).N_CTX):
            raise checkpoint.misfit(
                f"its context length is {learner.length} and N_CTX is {asked}. Leave N_CTX out."
            )
        self.options = replace(
            self.options, N_CTX=learner.length, CLASS_TOKEN_POSITION=learner.position
        )
        self.started_from = [checkpoint]
        self._start_at(learner)

    def _start_at(self, learner: PromptLearner) -> None:
        self.start = StartingPrompt(learner, self.options.RAW_META_INPUT)

    def untuned_logits(self, views: Views) -> Tensor:
        """[B, N, C]."""
        return self.clip.logits(views.features, self.start.class_features(views))

    @property
    def test_batch_size(self) -> int:
        # On a CPU one image's text pass already fills the cores, and a batch only costs memory.
        return self.cfg.TEST.TUNING_BATCH or (1 if self.precision.on_cpu else GPU_TUNING_BATCH)

    def prepare(self, image: Image.Image) -> Any:
        return self.view_encoder.prepare(image)

    def infer(self, prepared: Sequence[Any]) -> Tensor:
        views = self.view_encoder.encode(prepared)
        logits = self.adapt(views)
        self.view_encoder.store(prepared, views)
        return logits
