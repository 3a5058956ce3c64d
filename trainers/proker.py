"""ProKeR: A Kernel Perspective on Few-Shot Adaptation (https://arxiv.org/abs/2501.11175)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cliptune import CliptuneError
from cliptune.engine import TRAINER_REGISTRY, Examples, FittedTrainer, Options, option
from cliptune.heads import Head, affinity
from cliptune.prompts import expand_templates, unit

from .auto import ChosenHead

# The authors' grids of beta and of lambda: first, last, count. Other data gets Caltech101's.
GRIDS = {
    **dict.fromkeys(("OxfordFlowers", "DescribableTextures"), ((0.1, 10, 20), (0.001, 10, 100))),
    **{"EuroSAT": ((0.5, 3, 20), (0.001, 1, 100)), "OxfordPets": ((0.01, 5, 40), (0.01, 0.3, 20))},
    **{"StanfordCars": ((0.1, 10, 5), (0.01, 1, 5)), "SUN397": ((0.1, 10, 20), (0.01, 10, 10))},
}
USUAL_GRID = (0.5, 3, 20), (0.001, 1, 10)
# Their beta and lambda for ImageNet, by the shots. They serve where there is no search.
WITHOUT_SEARCH = {1: (3, 0.05), 2: (2.6, 0.05), 4: (1.5, 0.05), 8: (1.66, 0.07), 16: (1.7, 0.1)}
MAX_KEYS = 20_000  # Their kernel matrix is 3.2 GB, and solving it takes several of them.


@dataclass(frozen=True)
class ProKeROptions(Options):
    TEMPLATES: tuple[str, ...] = ()  # The dataset's, or seven on ImageNet.
    KEY_VIEWS: int = option(None, least=1)  # Random views of each shot: 1 on ImageNet, else 10.
    BETA: float | None = option(None, above=0)  # The kernel's sharpness, by default searched.
    LAMBDA: float | None = option(None, above=0)  # The ridge, by default searched.
    VALIDATION: str = option("whole", choices=("whole", "shots", "none"))  # What the search sees.


@TRAINER_REGISTRY.register()
class ProKeR(FittedTrainer):
    """Kernel ridge regression on what zero-shot gets wrong about the shots. Nothing is trained."""

    options: ProKeROptions
    default_backbone = "RN50"
    revision = 1
    model: ChosenHead

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return super().recipe(settings) | {"INPUT.RRCROP_SCALE": (0.5, 1.0)}

    def automatic_options(self) -> dict[str, Any]:
        return {"KEY_VIEWS": 1 if self.dataset.family == "imagenet" else 10}

    def build_model(self) -> None:
        default = "openai7" if self.dataset.family == "imagenet" else self.dataset.template
        templates = tuple(expand_templates(self.options.TEMPLATES or [default]))
        self.options = replace(self.options, TEMPLATES=templates)
        self.register_model("proker", ChosenHead(self.clip, self.dataset.classnames))

    def fit_features(self, train: Examples) -> dict[str, float]:
        views, text = self.options.KEY_VIEWS, self.encode_wordings(self.options.TEMPLATES)
        if (count := views * len(train.labels)) > MAX_KEYS:
            raise CliptuneError(
                f"ProKeR takes at most {MAX_KEYS:,} views of training images, and these are "
                f"{count:,}. Lower TRAINER.PROKER.KEY_VIEWS or DATASET.NUM_SHOTS."
            )
        keys = unit(torch.cat([self.augmented_features(draw) for draw in range(views)]))
        device = keys.device if keys.is_cuda else "cpu"  # MPS has no float64.
        keys, text, labels = (one.to(device) for one in (keys, text, train.labels))
        errors = (F.one_hot(labels.repeat(views), len(text)) - keys @ text.T).double()
        beta, ridge = self.choose(keys, errors, text, shots=len(train.labels) / len(text))
        kernel = affinity((keys @ keys.T).double(), beta) / ridge
        kernel.diagonal().add_(1)
        values, sharpness = torch.linalg.solve(kernel, errors).float(), keys.new_tensor(beta)
        head = replace(Head.linear(text), keys=keys, key_values=values, sharpness=sharpness)
        self.model.set_head(head * self.clip.logit_scale)
        return {"BETA": beta, "LAMBDA": ridge}

    def choose(self, keys: Tensor, errors: Tensor, text: Tensor, shots: float) -> tuple[float, ...]:
        """Beta and lambda: those that were given, and else the first best on validation images."""
        given, asked, val = (self.options.BETA, self.options.LAMBDA), self.options.VALIDATION, None
        if asked != "none" and None in given:
            val = self.validation_examples(whole=asked == "whole")
        if val is None:
            usual = WITHOUT_SEARCH[min(WITHOUT_SEARCH, key=lambda count: abs(count - shots))]
            return tuple(own or theirs for own, theirs in zip(given, usual, strict=True))
        betas, ridges = (
            [own] if own else torch.linspace(*grid).tolist()
            for own, grid in zip(given, GRIDS.get(self.dataset.name, USUAL_GRID), strict=True)
        )
        features, labels = (one.to(keys.device) for one in (val.views.features[:, 0], val.labels))
        correct = {}
        for beta in betas:  # One eigendecomposition serves every lambda.
            spectrum, basis = torch.linalg.eigh(affinity((keys @ keys.T).double(), beta))
            nearness = affinity((features @ keys.T).double(), beta) @ basis
            by_names, wanted = features @ text.T, basis.T @ errors
            for ridge in ridges:
                scores = by_names + nearness @ (wanted / (1 + spectrum[:, None] / ridge))
                correct[beta, ridge] = int((scores.argmax(1) == labels).sum())
        return max(correct, key=correct.__getitem__)
