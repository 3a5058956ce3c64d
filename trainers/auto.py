"""The best of the methods that need only features. It is `cliptune fit` on the embedding alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.data import Datum
from cliptune.engine import TRAINER_REGISTRY, Examples, FittedTrainer, Options
from cliptune.heads import Fit, Head, TrainingSet, find_groups, fit_head
from cliptune.prompts import Checkpoint, LearnedModel, expand_templates, unit


class ChosenHead(LearnedModel):
    def __init__(self, clip: Clip, classnames: Sequence[str]) -> None:
        super().__init__(clip, classnames)
        self.set_head(Head.linear(torch.zeros(len(classnames), clip.feature_width)))

    def set_head(self, head: Head) -> None:
        for name, part in head.state().items():
            self.register_buffer(name, part.to(self.clip.device))

    def classify(self, features: Tensor) -> Tensor:
        head = Head(**self.state_dict())
        return torch.stack([head(view) for view in unit(features).unbind(1)], dim=1)

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        return Head.matches(weights)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> Self:
        if not cls.holds(checkpoint.weights) or checkpoint.metadata["classnames"] != [*classnames]:
            raise checkpoint.mismatch("it is not a head of Auto's or ProKeR's for these classes.")
        if (head := Head(**checkpoint.weights)).width > clip.feature_width:
            raise checkpoint.mismatch(
                "it reads more of a picture than its embedding. Use `cliptune predict`, or fit it "
                "with --linear."
            )
        if checkpoint.metadata.get("classifier", {}).get("task", "one label") != "one label":
            raise checkpoint.mismatch("a run takes one label a picture. Use `cliptune predict`.")
        model, offsets = cls(clip, classnames), checkpoint.logit_offsets
        model.set_head(head if offsets is None else head.shifted(offsets))
        return model


@dataclass(frozen=True)
class AutoOptions(Options):
    TEMPLATES: tuple[str, ...] = ()  # By default the dataset's.
    USE_LABELS: bool = True  # False takes the shots as unlabelled.


@TRAINER_REGISTRY.register()
class Auto(FittedTrainer):
    """Chooses among zero-shot and its mixtures with other heads, and calibrates it."""

    options: AutoOptions
    revision = 3
    model: ChosenHead
    fitted: Fit | None = None

    def build_model(self) -> None:
        templates = tuple(expand_templates(self.options.TEMPLATES or [self.dataset.template]))
        self.options = replace(self.options, TEMPLATES=templates)
        self.register_model("auto", ChosenHead(self.clip, self.dataset.classnames))

    def fit_features(self, train: Examples) -> None:
        features, labels = train.views.features[:, 0].cpu(), train.labels.cpu()
        labels = labels if self.options.USE_LABELS else torch.full_like(labels, -1)
        given = [self.train_loader_x.items[at].group for at in train.positions]
        training = TrainingSet.of(features, labels, self.dataset.num_classes)
        training, _ = find_groups(training, given, self.device)
        text, ensemble = (
            self.encode_wordings([*self.options.TEMPLATES, *more], cached=True).cpu()
            for more in ((), expand_templates(["openai7"]))
        )
        self.fitted = fit_head(training, text, ensemble, self.clip.logit_scale, self.cfg.SEED)
        self.model.set_head(self.fitted.head)

    def readable(self, items: list[Datum]) -> list[Datum]:
        """`features_of` leaves out the others, so no picture is decoded twice."""
        return items

    def checkpoint_metadata(self) -> dict[str, Any]:
        confidence = {"confidence": self.fitted.confidence.state()} if self.fitted else {}
        return super().checkpoint_metadata() | confidence

    def describe(self, skipped: list[str]) -> dict[str, Any]:
        return super().describe(skipped) | ({"chosen": self.fitted.name} if self.fitted else {})
