"""What a method learns, in the form in which any other method can start from it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.errors import CliptuneError

from .checkpoints import Checkpoint
from .encoder import text_encoder, unit
from .layout import Prompt


class Prompts(NamedTuple):
    """Vectors for the first `depth` blocks of each tower. B is 1 unless they follow the image."""

    text: Tensor  # [B, depth, K, W]
    image: Tensor | None = None  # [1, depth, K', W']


class LearnedModel(nn.Module):
    """Write `class_features` or `classify`. With `holds`, its files are known by their keys."""

    def __init__(self, clip: Clip, classnames: Sequence[str]) -> None:
        super().__init__()
        self.clip, self.classnames = clip, list(classnames)

    @classmethod
    def holds(cls, weights: Mapping[str, Tensor]) -> bool:
        """Whether these are the weights of this kind of model."""
        return False

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> Self:
        model = cls(clip, classnames)
        checkpoint.load_into(model)
        return model

    def image_prompts(self) -> Tensor | None:
        return None

    def class_features(self, image_features: Tensor | None = None) -> Tensor:
        """Unit [1, C, D]; or, if they follow the unit image features [B, D], [B, C, D]."""
        raise CliptuneError(
            f"This method works on class features, and a {type(self).__name__} has none. Start "
            "it from a prompt, or choose one that needs only logits, such as ViewAverage or ZERO."
        )

    def classify(self, features: Tensor) -> Tensor:
        """N views of B images [B, N, D], not of unit length -> logits [B, N, C]."""
        features = unit(features)
        return self.clip.logits(features, self.class_features(features[:, 0]))


class PromptModule(LearnedModel):
    """Write `prompts`. `tokens` has a sentence for each class, with slots for the text vectors."""

    def __init__(self, clip: Clip, classnames: Sequence[str], tokens: Sequence[Prompt]) -> None:
        super().__init__(clip, classnames)
        self.tokens = tokens
        self.encode = text_encoder(clip, tokens)
        self._last_encoded: tuple[Tensor, Tensor] | None = None

    def prompts(self, image_features: Tensor | None = None) -> Prompts:
        raise NotImplementedError

    def forward(self, image_features: Tensor | None = None) -> Tensor:
        return self.encode(self.prompts(image_features).text)

    def image_prompts(self) -> Tensor | None:
        return self.prompts().image

    def class_features(self, image_features: Tensor | None = None) -> Tensor:
        text, last = self.prompts(image_features).text, self._last_encoded
        if torch.is_grad_enabled():
            return self(image_features)
        # By value, so that the features follow the prompt however it was changed.
        if last is None or not torch.equal(last[0], text):
            last = self._last_encoded = text.clone(), self(image_features)
        return last[1]

    def logits(self, image_features: Tensor, class_features: Tensor | None = None) -> Tensor:
        """Unit image features [B, D] -> [B, C]. Pass `class_features` if you have them already."""
        if class_features is None:
            class_features = self.class_features(image_features)
        if len(class_features) == 1:
            return self.clip.logits(image_features, class_features[0])
        return self.clip.logits(image_features[:, None], class_features)[:, 0]
