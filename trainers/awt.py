"""AWT's test-time part: Augmentation, Weighting and Transportation (https://arxiv.org/abs/2407.04603)."""

import logging
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cliptune import CliptuneError
from cliptune.adaptation import Views, entropy
from cliptune.data import read_descriptions
from cliptune.engine import TRAINER_REGISTRY, AdaptiveOptions, AdaptiveTrainer, option
from cliptune.prompts import template_features

logger = logging.getLogger(__name__)

TEMPLATES = {
    "OxfordPets": "a photo of a {} from OxfordPets",
    "OxfordFlowers": "a photo of a {}, a type of flower",
    "FGVCAircraft": "a photo of a {} from Fine-Grained Visual Classification of Aircraft",
    "DescribableTextures": "a photo of a {}, which is a type of texture, or a type of pattern",
    "EuroSAT": "satellite photo of the {}",
    "Food101": "a photo of a {} from Food101",
    "UCF101": "a photo of a person doing {}",
    "ImageNetSketch": "a sketch photo of a {}",
    "ImageNetR": "a rendition photo of a {}",
}
TEMPERATURE, EPSILON, SCALINGS, TOLERANCE = 0.5, 0.1, 100, 0.01


@dataclass(frozen=True)
class AWTOptions(AdaptiveOptions):
    N_VIEWS: int = option(51, least=1, most=1024)
    AUGMIX: bool = False
    # Required: a names file, such as the authors', that describes each class.
    DESCRIPTIONS: str = ""
    N_DESCRIPTIONS: int = option(50, least=1)  # How many of each class's are read.
    TEMPLATE: str = option(None)  # The sentence that each description follows.


@TRAINER_REGISTRY.register()
class AWT(AdaptiveTrainer):
    """No tuning: matches an image's views with each class's descriptions by optimal transport."""

    options: AWTOptions
    revision = 1
    can_start_from_coop = can_approximate = False

    def adapt(self, views: Views) -> Tensor:
        texts, is_text = self.texts  # [C, M, D] and [C, M]
        cosines = torch.einsum("bnd,cmd->bcnm", views.features, texts)
        logits = self.clip.logit_scale * cosines
        means = logits.sum(-1).mT / is_text.sum(1)  # [B, N, C]
        of_views = (-entropy(means) / TEMPERATURE).softmax(-1)[:, None]
        doubts = entropy_with_each_text(means[:, 0], logits[:, :, 0])
        of_texts = (-doubts / TEMPERATURE).masked_fill(~is_text, -torch.inf).softmax(-1)
        plan = transport(((cosines - 1) / EPSILON).exp(), of_views, of_texts)
        return (plan * logits).sum((2, 3)) + self.clip.logit_bias

    def build_model(self) -> None:
        super().build_model()
        options, data = self.options, self.dataset
        if not options.DESCRIPTIONS or "{}" not in options.TEMPLATE:
            raise CliptuneError(
                "AWT needs a TEMPLATE with {} in it, and descriptions of each class. Set its "
                'DESCRIPTIONS to a JSON file such as {"cat": ["It has whiskers.", "..."]}.'
            )
        described = read_descriptions(options.DESCRIPTIONS, data.shown_labels)
        starts = [options.TEMPLATE.removesuffix(".").replace("{}", n) for n in data.classnames]
        self.sentences = [
            [f"{start}.", *(f"{start}. {more}" for more in own[: options.N_DESCRIPTIONS])]
            for start, own in zip(starts, described, strict=True)
        ]

    def cut_to_fit(self, sentence: str) -> str:
        text = self.clip.text
        while " " in sentence and len(text.frame(text.tokenize(sentence))) > text.context_length:
            sentence = sentence.rpartition(" ")[0]
        return sentence

    @cached_property
    def texts(self) -> tuple[Tensor, Tensor]:
        """Unit features, with zeros where a class has fewer than others, and which are real."""
        fitting = [list(map(self.cut_to_fit, own)) for own in self.sentences]
        if fitting != self.sentences:
            logger.warning("Descriptions that are too long for the backbone lose their last words.")
        features = [template_features(self.clip, ["{}"], own) for own in fitting]
        padded = pad_sequence(features, batch_first=True)
        return padded, padded.any(-1)

    def automatic_options(self) -> dict[str, Any]:
        return {"TEMPLATE": TEMPLATES.get(self.dataset.name, "a photo of a {}")}

    def identity(self) -> dict[str, Any]:
        digest = sha256(ascii(self.sentences).encode()).hexdigest()[:16]
        return super().identity() | {"the digest of the descriptions": digest}

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if directory:
            raise CliptuneError(f"AWT reads its descriptions, and cannot start from {directory}.")


def entropy_with_each_text(means: Tensor, of_texts: Tensor) -> Tensor:
    """Of the logits [B, C], with one class's replaced by one text's [B, C, M] -> [B, C, M].

    It follows from the other classes' share and entropy, so no [C, M, C] tensor is needed.
    """
    is_own = torch.eye(means.shape[1], dtype=torch.bool, device=means.device)
    others = means[:, None].masked_fill(is_own, -1e4)
    pair = torch.stack([of_texts, others.logsumexp(-1, keepdim=True).expand_as(of_texts)], -1)
    return entropy(pair) + pair.softmax(-1)[..., 1] * entropy(others)[..., None]


def transport(kernel: Tensor, of_views: Tensor, of_texts: Tensor) -> Tensor:
    """Sinkhorn's plan [B, C, N, M] from masses [B, 1, N] to [B, C, M]. Each image stops alone."""
    rows, columns = torch.ones_like(kernel[..., 0]), (of_texts > 0).float()
    moving = torch.ones_like(rows[:, :1, :1], dtype=torch.bool)
    for _ in range(SCALINGS):
        before, rows = rows, (of_views / (kernel @ columns[..., None])[..., 0]).where(moving, rows)
        columns = of_texts / (rows[..., None, :] @ kernel)[..., 0, :]
        moving = (rows - before).abs().mean((1, 2), keepdim=True) >= TOLERANCE
    return rows[..., None] * kernel * columns[..., None, :]
