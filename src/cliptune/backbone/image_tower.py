"""The half of a CLIP model that sees pictures. A classifier that has its head needs no more."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import torch
from torch import Tensor, nn

from cliptune.errors import CliptuneError

from .blocks import is_standard
from .fingerprint import Fingerprint, model_digest
from .image_model import ImageModel, Observer
from .image_passes import PromptWriter, fast_image_tower, plain_prompted
from .precision import Precision, fastest_precision
from .preprocessing import Preprocess

logger = logging.getLogger(__name__)

SLOW_TOWER = 2 * 10**7  # Parameters.


class ImageTower(ImageModel):
    """`model` has open_clip's `visual`, `encode_image` and `logit_scale`."""

    def __init__(
        self,
        name: str,
        model: nn.Module,
        preprocess: Preprocess,
        precision: Precision,
        fast: bool = True,
    ) -> None:
        super().__init__(name, model, preprocess, precision)
        self.fast, self.has_updates = fast, False
        self.logit_scale = float(self.model.logit_scale.exp())
        # SigLIP's. It changes no softmax, but gives each logit's sigmoid a meaning of its own.
        bias = getattr(self.model, "logit_bias", None)
        self.logit_bias = 0.0 if bias is None else float(bias)
        self._loaded_preprocess = preprocess
        self._image_fingerprint = Fingerprint(self.model, image=True)
        self.is_slow = sum(weight.numel() for weight in self.image_parameters()) > SLOW_TOWER
        self.gains_by_int8 = fast and bool(self.middle_blocks)
        if precision.name == "int8" and not self.gains_by_int8:
            logger.warning("int8 is for transformers on the fast path, so %s stays in fp32.", name)
        if self.is_slow and precision == Precision() and fastest_precision(self.device) == "bf16":
            _mention_bf16()

    @cached_property
    def feature_width(self) -> int:
        return self.encode_pixels([torch.zeros(3, *self.preprocess.size)]).shape[-1]

    @cached_property
    def image_digest(self) -> str:
        """As `fingerprint`, of this tower alone, and so the same with or without a text tower."""
        return model_digest(self.model.visual, self.preprocess)

    def logits(self, image_features: Tensor, class_features: Tensor) -> Tensor:
        """Unit features [..., N, D] and [..., C, D] -> [..., N, C]."""
        return self.logit_scale * image_features @ class_features.mT + self.logit_bias

    def image_parameters(self) -> list[nn.Parameter]:
        return list(self.model.visual.parameters())

    @property
    def image_blocks(self) -> nn.ModuleList:
        """Those of a vision transformer. Ask for them early, to refuse a ResNet before any work."""
        if not hasattr(self.model.visual, "transformer"):
            raise CliptuneError(
                f"The image tower of {self.name} has no transformer blocks, which this method "
                "needs. Choose a backbone such as ViT-B/16 or google/siglip-base-patch16-224."
            )
        return self.model.visual.transformer.resblocks

    @property
    def middle_blocks(self) -> tuple[int, ...]:
        """Half and three quarters of a vision transformer's depth; none of another tower's."""
        transformer = getattr(self.model.visual, "transformer", None)
        depth = len(transformer.resblocks) if is_standard(transformer) else 0  # type: ignore[union-attr]
        return tuple(sorted({depth // 2, 3 * depth // 4} - {0}))

    def encode_with_blocks(self, images: Tensor, blocks: Sequence[int]) -> list[Tensor]:
        """`encode_images`, and then the mean token [N, W'] after each of these many blocks."""
        if not blocks:
            return [self.encode_images(images)]

        def encode(chunk: Tensor) -> list[Tensor]:
            means = {}

            def observe(index: int, tokens: Tensor) -> None:
                if index in blocks:
                    means[index] = tokens.float().mean(1)

            return [self.encode_images(chunk, observe=observe), *(means[at] for at in blocks)]

        if torch.compiler.is_compiling():  # Chunks would fix the size of the batch.
            return encode(images)
        chunks = map(encode, images.split(self.chunk_size(images)))
        return [torch.cat(parts) for parts in zip(*chunks, strict=True)]

    def encodes_as_loaded(self, every_value: bool) -> bool:
        """Whether an image's features are still those that `image_digest` stands for."""
        return (
            not self.has_updates
            and vars(self).keys().isdisjoint(("encode_images", "encode_together", "normalize"))
            and self.preprocess is self._loaded_preprocess
            and self._image_fingerprint.unchanged(every_value)
        )

    def _forward(self, images: Tensor, prompts: Tensor | None, observe: Observer | None) -> Tensor:
        prompted = (prompts is not None or observe) and self.image_blocks
        write = PromptWriter(self.model.visual, prompts, observe)
        if self.fast and self._image_fingerprint.untouched() and self._fast_image_tower:
            return self._fast_image_tower(images, write)
        if prompted:
            return plain_prompted(self.model, images, write)
        return self.model.encode_image(images, normalize=False)  # CoCa's default is True.

    @cached_property
    def _fast_image_tower(self) -> Callable[[Tensor, PromptWriter], Tensor] | None:
        return fast_image_tower(self.model.visual)


@cache
def _mention_bf16() -> None:
    logger.info("This processor has fast bf16: --precision bf16 is quicker, and approximate.")
