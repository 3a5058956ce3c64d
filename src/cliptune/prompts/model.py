"""What a method learns, in the form in which any other method can start from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.backbone.image_prompts import Observer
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

    def serve(self, checkpoint: Checkpoint, dataset: Any) -> None:
        """Called once it is loaded, for a model that answers differently on other data."""

    def image_prompts(self) -> Tensor | None:
        return None

    def normalize(self, features: Tensor) -> Tensor:
        """What `encode_images` gives -> what meets the class features."""
        return unit(features)

    def encode_images(self, images: Tensor, observe: Observer | None = None) -> Tensor:
        """Normalised images [N, 3, H, W] -> the features [N, D] that `classify` takes."""
        return self.clip.encode_images(images, self.image_prompts(), observe)

    def learned_encoder(self) -> Callable[[Tensor], Tensor] | None:
        """`encode_images`; None if that is the backbone's own, whose features can be cached."""
        is_own = type(self).encode_images is not LearnedModel.encode_images
        return self.encode_images if is_own or self.image_prompts() is not None else None

    def class_features(self, image_features: Tensor | None = None) -> Tensor:
        """Unit [1, C, D]; or, if they follow the unit image features [B, D], [B, C, D]."""
        raise CliptuneError(
            f"This method works on class features, and a {type(self).__name__} has none. Start "
            "it from a prompt, or choose one that needs only logits, such as ViewAverage or ZERO."
        )

    def classify(self, features: Tensor) -> Tensor:
        """N views of B images [B, N, D], not of unit length -> logits [B, N, C]."""
        features = self.normalize(features)
        return self.clip.logits(features, self.class_features(features[:, 0]))


class PromptModule(LearnedModel):
    """Write `prompts`. `tokens` has a sentence for each class, with slots for the text vectors.

    `encoding` is for `text_encoder`.
    """

    def __init__(
        self, clip: Clip, classnames: Sequence[str], tokens: Sequence[Prompt], **encoding: Any
    ) -> None:
        super().__init__(clip, classnames)
        self.tokens, self.encoding = tokens, encoding
        self.encode = text_encoder(clip, tokens, **encoding)
        self._last_encoded: tuple[Tensor, Tensor] | None = None

    def prompts(self, image_features: Tensor | None = None) -> Prompts:
        raise NotImplementedError

    def forward(self, image_features: Tensor | None = None) -> Tensor:
        return self.encode(self.prompts(image_features).text)

    def image_prompts(self) -> Tensor | None:
        return self.prompts().image

    def class_features(self, image_features: Tensor | None = None) -> Tensor:
        if torch.compiler.is_compiling() and self._last_encoded:  # An export has no text tower.
            return self._last_encoded[1]
        decisive, last = self.decisive_values(image_features), self._last_encoded
        if torch.is_grad_enabled() and decisive.requires_grad:
            return self(image_features)
        # By value, so that the features follow the prompt however it was changed.
        if last is None or not torch.equal(last[0], decisive):
            last = self._last_encoded = decisive.detach().clone(), self(image_features)
        return last[1]

    def decisive_values(self, image_features: Tensor | None) -> Tensor:
        """All that the class features depend on."""
        return self.prompts(image_features).text

    def logits(self, image_features: Tensor, class_features: Tensor | None = None) -> Tensor:
        """Unit image features [B, D] -> [B, C]. Pass `class_features` if you have them already."""
        if class_features is None:
            class_features = self.class_features(image_features)
        if len(class_features) == 1:
            return self.clip.logits(image_features, class_features[0])
        return self.clip.logits(image_features[:, None], class_features)[:, 0]
