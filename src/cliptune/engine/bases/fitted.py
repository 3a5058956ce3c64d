"""The base of the methods that are fitted once to the features of labelled images."""

from typing import Any, ClassVar

from cliptune.engine.evaluation.features import Examples
from cliptune.engine.training.scalars import Metrics
from cliptune.prompts import Checkpoint, LearnedModel

from .few_shot import FewShotTrainer


class FittedTrainer(FewShotTrainer):
    """Register a `LearnedModel` in `build_model`, and write `fit_features`."""

    fixed_settings: ClassVar = {"OPTIM.MAX_EPOCH": 1}  # The fit is stored as the one epoch.
    _chosen: Metrics

    def fit_features(self, train: Examples) -> Metrics | None:
        """Set `self.model`'s weights. Returns the options that it chose, for the results."""
        raise NotImplementedError

    def validation_examples(self) -> Examples | None:
        items = self.readable(self.dataset.val)
        return self.features_of(items) if items else None

    def _default_optimizer(self) -> None:
        """A fit that needs one makes its own."""

    def run_epoch(self) -> Metrics:
        chosen = self.fit_features(self.features_of(self.train_loader_x.items)) or {}
        self._chosen = {name: float(value) for name, value in chosen.items()}
        return self._chosen

    def about_checkpoint(self) -> dict[str, Any]:
        return super().about_checkpoint() | {"chosen": self._chosen}

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """The model is built anew, since a fit may decide its size."""
        self._chosen = checkpoint.about.get("chosen", {})
        if not isinstance(self.learned, LearnedModel):
            return super().load_weights(checkpoint)
        checkpoint.check_backbone(self.clip)
        stored = self.learned.from_checkpoint(checkpoint, self.clip, self.dataset.classnames)
        self.learned = self.model = stored.to(self.device).eval()

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        described = super().describe(skipped)
        return described | {"options": described["options"] | self._chosen}
