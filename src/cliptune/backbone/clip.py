"""A CLIP model behind the few operations that prompt tuning needs."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from cliptune.errors import CliptuneError

from .blocks import Update, is_standard, update_projections
from .fingerprint import Fingerprint
from .image_model import ImageModel, Observer
from .image_tower import PromptWriter, fast_image_tower, plain_prompted
from .precision import Precision
from .preprocessing import Preprocess
from .text_tower import TextTower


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
        self.has_updates = False
        self._parts = parts
        self._image_fingerprint = Fingerprint(self.model, image=True)
        self._text_fingerprint = Fingerprint(self.model, image=False)
        self._fingerprints = self._image_fingerprint, self._text_fingerprint

    @cached_property
    def feature_width(self) -> int:
        return self.text.encode(self.text.padded([self.text.frame([])])).shape[-1]

    def logits(self, image_features: Tensor, class_features: Tensor) -> Tensor:
        """Unit features [..., N, D] and [..., C, D] -> [..., N, C]."""
        return self.logit_scale * image_features @ class_features.mT + self.logit_bias

    @property
    def relative_scale(self) -> float:
        """For constants that were published at CLIP's logit scale of 100."""
        return round(self.logit_scale / 100, 3)

    def image_parameters(self) -> list[nn.Parameter]:
        return list(self.model.visual.parameters())

    def text_parameters(self) -> list[nn.Parameter]:
        named = self.model.named_parameters()
        return [value for name, value in named if not name.startswith(("visual.", "logit_"))]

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

    @property
    def text_blocks(self) -> nn.ModuleList:
        if not (self.text.is_causal or self.text.is_bidirectional):
            raise CliptuneError(f"This method cannot reach into the text tower of {self.name}.")
        return self.text.blocks

    @property
    def image_width(self) -> int:
        return len(self.image_blocks.get_parameter("0.attn.out_proj.weight"))

    def normalize_tokens(self, tokens: Tensor) -> Tensor:
        """The image tower's last layer norm, on [..., W']."""
        return self.model.visual.ln_post(tokens)

    def update_projections(self, block: nn.Module, update: Update) -> None:
        """Add `update` to the projections of a block's attention, as LoRA does. It stays fast."""
        if not is_standard(SimpleNamespace(resblocks=[block])):
            raise CliptuneError(f"The attention in the blocks of {self.name} cannot be updated.")
        fingerprints = list(filter(Fingerprint.same_layers, self._fingerprints))
        update_projections(block, update)
        self.has_updates = True
        for fingerprint in fingerprints:
            fingerprint.accept_layers()

    # A method may hook or edit its model. It then runs through its own code, and is not cached.

    @property
    def fast_text(self) -> bool:
        return self.fast and self._text_fingerprint.same_layers()

    def encodes_as_loaded(self, every_value: bool) -> bool:
        """Whether an image's features are still those that `fingerprint` stands for."""
        return (
            not self.has_updates
            and vars(self).keys().isdisjoint(("encode_images", "encode_together", "normalize"))
            and self.preprocess is self._parts.preprocess
            and self._image_fingerprint.unchanged(every_value)
        )

    def reads_as_loaded(self) -> bool:
        """The same for a text's."""
        return not self.has_updates and self._text_fingerprint.unchanged(every_value=True)

    def as_loaded(self) -> "Clip | None":
        """An independent copy, which is quicker than loading; None if the model was changed."""
        if self.has_updates or not all(tower.unchanged(True) for tower in self._fingerprints):
            return None
        parts = self._parts._replace(model=copy.deepcopy(self.model))
        return Clip(self.name, parts, self.precision, self.fast)

    def scratch_copy(self) -> Self:
        """The tokenizer is shared: its vocabulary takes longer to copy than a small model."""
        return copy.deepcopy(self, {id(self._parts.tokenizer): self._parts.tokenizer})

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
