"""A CLIP model behind the few operations that prompt tuning needs."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from .fast_image import fast_image_tower
from .image_model import ImageModel, Preprocess
from .precision import Precision
from .text_tower import TextTower

CLIP_EMBEDDING_STD = 0.02  # What CLIP's token embeddings, and CoOp's contexts, are drawn with.


class Parts(NamedTuple):
    """What every format is converted to. The model and the tokenizer have open_clip's calls."""

    model: nn.Module
    tokenizer: Any
    preprocess: Preprocess


class Clip(ImageModel):
    """With `fast` off, both towers run through open_clip's own code."""

    def __init__(self, name: str, parts: Parts, precision: Precision, fast: bool = True) -> None:
        super().__init__(name, parts.model, parts.preprocess, precision)
        self.fast = fast
        self.text = TextTower(self.model, parts.tokenizer)
        self.logit_scale = float(self.model.logit_scale.exp())
        # SigLIP's. It changes no softmax, but gives each logit's sigmoid a meaning of its own.
        bias = getattr(self.model, "logit_bias", None)
        self.logit_bias = 0.0 if bias is None else float(bias)
        self._weights_change = False

    @cached_property
    def feature_width(self) -> int:
        return self.text.encode(self.text.padded([self.text.frame([])])).shape[-1]

    def logits(self, image_features: Tensor, class_features: Tensor) -> Tensor:
        """Unit features [..., N, D] and [..., C, D] -> [..., N, C]."""
        return self.logit_scale * image_features @ class_features.mT + self.logit_bias

    @cached_property
    def prompt_scale(self) -> float:
        """How many times larger than CLIP's a SigLIP's token embeddings are; 1 for any CLIP."""
        if not self.text.is_bidirectional:
            return 1.0
        return float(f"{self.text.embedding.weight.std() / CLIP_EMBEDDING_STD:.2g}")

    @property
    def embedding_std(self) -> float:
        """The spread that a random context starts with."""
        return CLIP_EMBEDDING_STD * self.prompt_scale

    def image_parameters(self) -> list[nn.Parameter]:
        return list(self.model.visual.parameters())

    def text_parameters(self) -> list[nn.Parameter]:
        named = self.model.named_parameters()
        return [value for name, value in named if not name.startswith(("visual.", "logit_"))]

    def scratch_copy(self) -> "Clip":
        scratch = super().scratch_copy()
        scratch._weights_change = True
        vars(scratch).pop("_image_tower", None)
        return scratch

    def _forward(self, images: Tensor) -> Tensor:
        return self._image_tower(images)

    @cached_property
    def _image_tower(self) -> Callable[[Tensor], Tensor]:
        # The fast tower may hold folded copies of the weights, which tuning would not reach.
        usable = self.fast and not self._weights_change
        plain = partial(self.model.encode_image, normalize=False)  # CoCa's default is True.
        return (usable and fast_image_tower(self.model.visual)) or plain
