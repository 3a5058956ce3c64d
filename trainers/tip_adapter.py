"""Tip-Adapter: Training-free Adaption of CLIP (https://arxiv.org/abs/2207.09519)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.engine import TRAINER_REGISTRY, Examples, FittedTrainer, Options, option
from cliptune.heads import affinity, cache_votes
from cliptune.prompts import Checkpoint, LearnedModel, expand_templates, template_features, unit

# The authors' first alpha, and their bounds on beta and alpha. Other data gets Caltech101's.
PUBLISHED = {
    **{"ImageNet": (1.17, 7, 3), "OxfordPets": (1.17, 7, 3), "StanfordCars": (3, 20, 10)},
    **{"OxfordFlowers": (10, 50, 50), "Food101": (1.17, 10, 10), "FGVCAircraft": (5, 30, 30)},
    **{"SUN397": (1.17, 12, 10), "DescribableTextures": (2, 13, 13), "EuroSAT": (2, 12, 10)},
    **{"UCF101": (3, 7, 3)},
}
BETA_STEPS, ALPHA_STEPS, LEAST = 200, 20, 0.1


class CacheModel(LearnedModel):
    """The zero-shot logits, plus each training image's vote for its class, by its nearness."""

    text: Tensor  # [C, D]
    keys: Tensor  # [K, D]
    labels: Tensor  # [K]
    alpha: Tensor
    beta: Tensor

    def __init__(self, clip: Clip, classnames: Sequence[str], shots: int = 0) -> None:
        super().__init__(clip, classnames)
        self.register_buffer("text", torch.zeros(len(classnames), clip.feature_width))
        self.register_buffer("keys", torch.zeros(shots, clip.feature_width))
        self.register_buffer("labels", torch.zeros(shots, dtype=torch.long))
        self.register_buffer("alpha", torch.zeros(()))
        self.register_buffer("beta", torch.ones(()))

    def classify(self, features: Tensor) -> Tensor:
        features = unit(features)
        votes = self.votes(features @ self.keys.T, self.beta)
        return self.clip.logits(features, self.text) + self.alpha * votes

    def votes(self, cosines: Tensor, beta: Tensor) -> Tensor:
        """[..., K] -> [..., C]."""
        return cache_votes(affinity(cosines, beta), self.labels, len(self.text))

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        return weights.keys() == {"text", "keys", "labels", "alpha", "beta"}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> Self:
        if checkpoint.metadata.get("classnames") != list(classnames):
            raise checkpoint.mismatch("a Tip-Adapter serves only its own classes, in their order.")
        model = cls(clip, classnames, len(checkpoint.weights.get("keys", ())))
        checkpoint.load_into(model)
        return model


@dataclass(frozen=True)
class TipAdapterOptions(Options):
    TEMPLATES: tuple[str, ...] = ()  # The dataset's, or seven on ImageNet.
    KEY_VIEWS: int = option(10, least=1)  # A key is the mean over this many random views.
    # The votes' weight before the search: the authors' for a benchmark, else 3.
    ALPHA: float = option(None, least=0)
    BETA: float = option(1.0, least=0)  # Their sharpness before the search.
    MOST_ALPHA: float = option(None, above=LEAST)  # The search's bound: the authors', else 5.
    MOST_BETA: float = option(None, above=LEAST)  # The search's bound: the authors', else 12.
    VALIDATION: str = option("whole", choices=("whole", "shots", "none"))  # What the search sees.


@TRAINER_REGISTRY.register()
class TipAdapter(FittedTrainer):
    """Adds to the zero-shot logits a vote of the nearest training images. Nothing is trained."""

    options: TipAdapterOptions
    default_backbone = "RN50"
    revision = 1
    model: CacheModel

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(settings) | {"INPUT.RRCROP_SCALE": (0.5, 1.0)}

    def automatic_options(self) -> dict[str, Any]:
        alpha, most_beta, most_alpha = PUBLISHED.get(self.dataset.name, (3, 12, 5))
        scale = self.clip.relative_scale
        return {"ALPHA": alpha * scale, "MOST_ALPHA": most_alpha * scale, "MOST_BETA": most_beta}

    def build_model(self) -> None:
        default = "openai7" if self.dataset.family == "imagenet" else self.dataset.template
        templates = tuple(expand_templates(self.options.TEMPLATES or [default]))
        self.options = replace(self.options, TEMPLATES=templates)
        self.register_model("tip_adapter", CacheModel(self.clip, self.dataset.classnames))

    def fit_features(self, train: Examples) -> dict[str, float]:
        model, options = self.model, self.options
        views = [self.augmented_features(draw) for draw in range(options.KEY_VIEWS)]
        model.text = template_features(self.clip, options.TEMPLATES, self.dataset.wordings)
        model.keys, model.labels = unit(torch.stack(views).mean(0)), train.labels
        model.alpha.fill_(options.ALPHA)
        model.beta.fill_(options.BETA)
        val = None
        if options.VALIDATION != "none":
            val = self.validation_examples(whole=options.VALIDATION == "whole")
        self.tune_keys(val)
        if val:
            self.search(val)
        return {"ALPHA": float(model.alpha), "BETA": float(model.beta)}

    def tune_keys(self, val: Examples | None) -> None:
        """Tip-Adapter-F's."""

    def search(self, val: Examples) -> Tensor:
        """Takes the first best pair. Returns the correct answers for each: [betas, alphas]."""
        model, features = self.model, val.views.features[:, 0]
        betas, alphas = (
            LEAST + (most - LEAST) * torch.arange(steps, device=self.device) / steps
            for most, steps in (
                (self.options.MOST_BETA, BETA_STEPS),
                (self.options.MOST_ALPHA, ALPHA_STEPS),
            )
        )
        logits, cosines = self.clip.logits(features, model.text), features @ model.keys.T
        correct = torch.stack(
            [
                ((logits + alpha * votes).argmax(1) == val.labels).sum()
                for votes in (model.votes(cosines, beta) for beta in betas)
                for alpha in alphas
            ]
        )
        row, column = divmod(int(correct.argmax()), ALPHA_STEPS)
        model.beta, model.alpha = betas[row], alphas[column]
        return correct.view(BETA_STEPS, ALPHA_STEPS)
