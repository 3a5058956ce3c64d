"""MMRL: Multi-Modal Representation Learning (https://arxiv.org/abs/2503.08497)."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cliptune import CliptuneError
from cliptune.backbone import Clip
from cliptune.engine import TRAINER_REGISTRY, ModelTrainer, Options, option
from cliptune.prompts import (
    Checkpoint,
    ConfiguredModel,
    PromptModule,
    Prompts,
    template_features,
    unit,
    written_prompts,
)

TOKENS = "representation_learner.compound_rep_tokens"
# The authors' options for each benchmark. Other data gets ImageNet's.
REG_WEIGHTS = {
    **{"StanfordCars": 7.0, "FGVCAircraft": 6.0, "SUN397": 6.0, "DescribableTextures": 6.0},
    **{"Food101": 5.0, "OxfordFlowers": 4.0, "UCF101": 3.0, "OxfordPets": 0.2},
    **{"ImageNet": 0.5, "Caltech101": 0.5},
}
PUBLISHED = {name: {"REG_WEIGHT": weight} for name, weight in REG_WEIGHTS.items()}
PUBLISHED["EuroSAT"] = {"REG_WEIGHT": 0.01, "REP_DIM": 2048}


@dataclass(frozen=True)
class MMRLOptions(Options):
    N_REP_TOKENS: int = option(5, least=1)  # The tokens that the towers share.
    REP_DIM: int = option(None, least=1)  # Their width: the authors' for a benchmark, else 512.
    REP_LAYERS: tuple[int, ...] = option(None)  # Blocks 6 to 12, of 12.
    # The class token's share. It answers alone on other classes and on ImageNet's shifts.
    ALPHA: float = option(0.7, least=0, most=1)
    REG_WEIGHT: float = option(None, least=0)  # The authors' for a benchmark, else 0.5.
    TEMPLATE: str = option(None)  # The dataset's.
    TASK: str = option(None, choices=("B2N", "FS", "CD"))  # CD takes the cross-dataset recipe.


def last_blocks(clip: Clip, count: int) -> tuple[int, ...]:
    blocks = min(len(clip.text_blocks), len(clip.image_blocks))
    return tuple(range(blocks - count + 1, blocks + 1))


class SharedTokens(ConfiguredModel, PromptModule):
    """Tokens mapped into the later blocks of both towers."""

    defaults = MMRLOptions()
    decisive = ("REP_LAYERS", "ALPHA")
    mixes = True  # Whether the learned tokens' feature counts. For stored ones, `serve` decides.

    def __init__(self, clip: Clip, classnames: Sequence[str], options: MMRLOptions) -> None:
        layers, known = options.REP_LAYERS, last_blocks(clip, 1)[0]
        if not layers or layers != tuple(range(max(layers[0], 1), min(layers[-1], known) + 1)):
            raise CliptuneError(f"REP_LAYERS must be blocks in a row, from 1 to {known}: {layers}.")
        self._first, self.alpha = layers[0] - 1, options.ALPHA
        tokens = written_prompts(clip, options.TEMPLATE, classnames)
        super().__init__(clip, classnames, tokens, insert_at=self._first)
        self.place(TOKENS, 0.02 * torch.randn(options.N_REP_TOKENS, options.REP_DIM))
        for name, width in (("r2tproj", clip.text.width), ("r2vproj", clip.image_width)):
            drawn = nn.Linear(options.REP_DIM, width)
            self.place(f"{TOKENS}_{name}", nn.ModuleList(copy.deepcopy(drawn) for _ in layers))
        projection = torch.randn(clip.image_width, clip.feature_width) / clip.image_width**0.5
        self.place("image_encoder.proj_rep", projection)

    def _mapped(self, name: str) -> Tensor:
        return torch.stack([project(self.at(TOKENS)) for project in self.at(f"{TOKENS}_{name}")])

    def prompts(self, image_features: Tensor | None = None) -> Prompts:
        return Prompts(self._mapped("r2tproj")[None])

    def both_features(self, images: Tensor, observe: Any = None) -> tuple[Tensor, Tensor]:
        """Unit [N, D] from the class token, and from the learned tokens."""
        by_depth, count, outputs = self._mapped("r2vproj"), len(self.at(TOKENS)), []

        def write(block: int, x: Tensor) -> Tensor:
            # Attention here knows no order, so the end is as good as after the class token.
            if 0 <= (depth := block - self._first) < len(by_depth):
                tokens = by_depth[depth].expand(x.shape[0], -1, -1).to(x.dtype)
                x = torch.cat([x[:, :-count] if depth else x, tokens], dim=1)
            if observe:
                observe(block, x)
            if block < len(self.clip.image_blocks):
                return x
            outputs.append(self.clip.normalize_tokens(x[:, -count:]).float().mean(1))
            return x[:, :-count]

        features = self.clip.encode_images(images, observe=write)
        return unit(features), unit(outputs[0] @ self.at("image_encoder.proj_rep"))

    def encode_images(self, images: Tensor, observe: Any = None) -> Tensor:
        """The logits are linear in the features, so the two are mixed here."""
        features, learned = self.both_features(images, observe)
        return learned.lerp(features, self.alpha) if self.mixes else features

    def normalize(self, features: Tensor) -> Tensor:
        return features

    def serve(self, checkpoint: Checkpoint, dataset: Any, families: Sequence[str] = ()) -> None:
        """It mixes on what it was trained on: the same classes, and no shifted ImageNet.

        The authors' files name no classes. They count as trained on the benchmarks of `families`.
        """
        if "classnames" in checkpoint.metadata:
            is_shifted = dataset is not None and dataset.family == "imagenet_shift"
            self.mixes = checkpoint.is_for(self.classnames) and not is_shifted
        else:
            self.mixes = bool(families) and dataset.is_benchmark and dataset.family in families

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        return TOKENS in weights

    @classmethod
    def options_in(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        return dict(zip(("N_REP_TOKENS", "REP_DIM"), checkpoint.weights[TOKENS].shape, strict=True))

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> Self:
        maps = sum("r2tproj" in key for key in checkpoint.weights) // 2
        options = {"REP_LAYERS": last_blocks(clip, maps)} | checkpoint.options
        model = super().from_checkpoint(checkpoint.with_options(options), clip, classnames)
        model.serve(checkpoint, dataset=None)
        return model


@TRAINER_REGISTRY.register()
class MMRL(ModelTrainer):
    """Learns tokens that both towers share, and holds the features near the model's own."""

    options: MMRLOptions
    revision = 1
    model_class, folder = SharedTokens, "MultiModalRepresentationLearner"
    authors_keys: ClassVar = {"TASK": "TASK"}
    authors_table = PUBLISHED

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        features, learned = self.model.both_features(images)
        classes = self.model.class_features()[0]
        own, of_tokens = (
            F.cross_entropy(self.clip.logits(f, classes), labels) for f in (features, learned)
        )
        drift = 2 - (features * self.image_features(images)).sum(1).mean()
        drift = drift - (classes * self.anchors).sum(1).mean()
        return of_tokens.lerp(own, self.options.ALPHA) + self.options.REG_WEIGHT * drift

    @cached_property
    def anchors(self) -> Tensor:
        return template_features(self.clip, [self.options.TEMPLATE], self.dataset.classnames)

    def before_train(self) -> None:
        self.model.mixes = SharedTokens.mixes  # Whatever it starts from, it learns these classes.

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """The authors' command line tells what their files were trained on."""
        super().load_weights(checkpoint)
        if self.cfg.DATASET.SUBSAMPLE_CLASSES != "new":
            families = ("imagenet",) if self.options.TASK == "CD" else ("imagenet", "other")
            self.model.serve(checkpoint, self.dataset, families)

    @classmethod
    def recipe(cls, settings: dict[str, Any]) -> dict[str, Any]:
        batch, epochs = (32, 50) if settings["DATASET.SUBSAMPLE_CLASSES"] == "all" else (4, 10)
        if settings["DATASET.NAME"] == "ImageNet":
            batch, epochs = 32, 5
        own = {"OPTIM.NAME": "adamw", "OPTIM.LR": 0.001, "INPUT.RRCROP_SCALE": (0.5, 1.0)}
        if settings["TRAINER.MMRL.TASK"] == "CD":
            batch, epochs, own["OPTIM.WARMUP_EPOCH"] = 32, 1, -1
        own |= {"OPTIM.MAX_EPOCH": epochs, "DATALOADER.TRAIN_X.BATCH_SIZE": batch}
        return super().recipe(settings) | own

    def automatic_options(self) -> dict[str, Any]:
        own = PUBLISHED.get(self.dataset.name, PUBLISHED["ImageNet"])
        if self.options.TASK == "CD":
            own = {"REG_WEIGHT": 0.2}
        layers = last_blocks(self.clip, round(7 / 12 * last_blocks(self.clip, 1)[0]))
        return super().automatic_options() | {"REP_DIM": 512, "REP_LAYERS": layers} | own
