"""What the methods without labels share: views, and a model to start from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from cliptune.adaptation import ViewMaker, Views
from cliptune.adaptation.start import Start
from cliptune.engine.config.options import Options, option
from cliptune.features.encoders import ImageEncoder
from cliptune.prompts import Checkpoint, open_checkpoint, stored_model

from .trainer import Trainer

MOST_VIEWS = 1024


@dataclass(frozen=True)
class ViewOptions(Options):
    N_VIEWS: int = option(64, least=1, most=MOST_VIEWS)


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
