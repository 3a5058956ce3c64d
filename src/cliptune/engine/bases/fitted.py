"""The base of the methods that are fitted once to the features of labelled images."""

from functools import partial
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor

from cliptune import ranks
from cliptune.engine.evaluation.scoring import Examples
from cliptune.engine.training.epochs import Metrics
from cliptune.features.loop import batches, prefetch
from cliptune.prompts import Checkpoint, LearnedModel

from .few_shot import FewShotTrainer


class FittedTrainer(FewShotTrainer):
    """Register a `LearnedModel` in `build_model`, and write `fit_features`."""

    fixed_settings: ClassVar = {"OPTIM.MAX_EPOCH": 1}  # The fit is stored as the one epoch.
    _chosen: Metrics

    def fit_features(self, train: Examples) -> Metrics | None:
        """Set `self.model`'s weights. Returns the options that it chose, for the results."""
        raise NotImplementedError

    def validation_examples(self, whole: bool = False) -> Examples | None:
        """The validation shots, or the whole split."""
        items = self.readable(self.dataset.whole_val if whole else self.dataset.val)
        return self.features_of(items) if items else None

    @torch.no_grad()
    def augmented_features(self, draw: int) -> Tensor:
        """The training images after INPUT.TRANSFORMS, in order: [N, D]. Each draw differs."""
        loader, size = self.train_loader_x, self.test_batch_size
        if not loader.is_augmented:
            return self._train.views.raw_features[:, 0]
        mine, workers = ranks.shard(range(len(loader.items))), self.cfg.DATALOADER.NUM_WORKERS
        pixels = prefetch(partial(loader.pixels, draw), mine, workers, size)
        parts = [self.clip.encode_pixels(batch).cpu() for batch in batches(pixels, size)]
        return torch.cat([*chain.from_iterable(ranks.all_gather(parts))]).to(self.device)

    def _default_optimizer(self) -> None:
        """A fit that needs one makes its own."""

    def run_epoch(self) -> Metrics:
        self._train = self.features_of(self.train_loader_x.items)
        chosen = self.fit_features(self._train) or {}
        self._chosen = {name: float(value) for name, value in chosen.items()}
        return self._chosen

    def checkpoint_metadata(self) -> dict[str, Any]:
        return super().checkpoint_metadata() | {"chosen": self._chosen}

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """The model is built anew, since a fit may decide its size."""
        self._chosen = checkpoint.metadata.get("chosen", {})
        if not isinstance(self.learned, LearnedModel):
            return super().load_weights(checkpoint)
        checkpoint.check_backbone(self.clip)
        stored = self.learned.from_checkpoint(checkpoint, self.clip, self.dataset.classnames)
        self.learned = self.model = stored.to(self.device).eval()

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        described = super().describe(skipped)
        return described | {"options": described["options"] | self._chosen}
