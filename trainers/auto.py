"""The best of the methods that need only features. `cliptune fit` runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.adaptation import Mixture
from cliptune.backbone import Clip
from cliptune.data import Datum
from cliptune.engine import TRAINER_REGISTRY, Examples, FittedTrainer, Options
from cliptune.heads import Choice, Confidence, Familiarity, Head, Rival, choose
from cliptune.prompts import Checkpoint, LearnedModel, expand_templates, unit

PARTS = [field.name for field in fields(Head)]
ONE, ENSEMBLE = "Zero-shot", "Zero-shot, template ensemble"
NEIGHBOURS = 3  # TransCLIP's.


class ChosenHead(LearnedModel):
    def __init__(self, clip: Clip, classnames: Sequence[str]) -> None:
        super().__init__(clip, classnames)
        self.take(Head.linear(torch.zeros(len(classnames), clip.feature_width)))

    def take(self, head: Head) -> None:
        for part in PARTS:
            self.register_buffer(part, getattr(head, part).to(self.clip.device))

    def classify(self, features: Tensor) -> Tensor:
        head = Head(*map(self.get_buffer, PARTS))
        return torch.stack([head(view) for view in unit(features).unbind(1)], dim=1)

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        return weights.keys() == {*PARTS}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> Self:
        if not cls.holds(checkpoint.weights) or checkpoint.metadata["classnames"] != list(
            classnames
        ):
            raise checkpoint.mismatch("it is not a classifier of Auto's for just these classes.")
        model, head = cls(clip, classnames), Head(**checkpoint.weights)
        model.take(replace(head, key_labels=head.key_labels.long()))
        return model


@dataclass(frozen=True)
class AutoOptions(Options):
    TEMPLATES: tuple[str, ...] = ()
    USE_LABELS: bool = True


@TRAINER_REGISTRY.register()
class Auto(FittedTrainer):
    """Chooses among zero-shot, Tip-Adapter, a probe and their mixtures, and calibrates it."""

    options: AutoOptions
    revision = 1
    model: ChosenHead
    rivals: Mapping[str, Rival] = {}  # Trained methods that a caller puts up against these.
    choice: Choice | None = None

    def build_model(self) -> None:
        templates = tuple(expand_templates(self.options.TEMPLATES or [self.dataset.template]))
        self.options = replace(self.options, TEMPLATES=templates)
        self.register_model("auto", ChosenHead(self.clip, self.dataset.classnames))

    def fit_features(self, train: Examples) -> None:
        self.examples, features = train, train.views.features[:, 0].cpu()
        own = text = self._text(self.options.TEMPLATES)
        self.zero_shot = Head.linear(self.clip.logit_scale * own)
        if self.options.USE_LABELS:
            labels = train.labels.cpu()
            text = self._text([*self.options.TEMPLATES, *expand_templates(["openai7"])])
            written = {ONE: self.zero_shot, ENSEMBLE: Head.linear(self.clip.logit_scale * text)}
            self.choice = choose(features, labels, written, self.cfg.SEED, self.rivals)
            head = self.choice.chosen.head or self.zero_shot
        else:
            mixture = Mixture(features, self.zero_shot(features).log_softmax(1), 1.0, NEIGHBOURS)
            labels = mixture.solve().argmax(1)
            head = self.zero_shot + Head.linear(*mixture.likelihood())
        self.model.take(head)
        self.confidence = Confidence(own, Familiarity.fit(features, labels, text))

    def _text(self, templates: Sequence[str]) -> Tensor:
        return self.encode_wordings(templates, cached=True).cpu()

    def readable(self, items: list[Datum]) -> list[Datum]:
        """`features_of` leaves out the others, so no picture is decoded twice."""
        return items

    def checkpoint_metadata(self) -> dict[str, Any]:
        return super().checkpoint_metadata() | {"confidence": self.confidence.state()}

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        chosen = {"chosen": self.choice.chosen.name} if self.choice else {}
        return super().describe(skipped) | chosen
