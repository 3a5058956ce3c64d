"""A CLIP model behind the few operations that prompt tuning needs."""

import copy
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from cliptune.errors import CliptuneError

from .blocks import Update, is_standard, update_projections
from .fingerprint import Fingerprint
from .image_tower import ImageTower
from .precision import Precision
from .preprocessing import Preprocess
from .text_tower import TextTower


class Parts(NamedTuple):
    """What every format is converted to. The model and the tokenizer have open_clip's calls."""

    model: nn.Module
    tokenizer: Any
    preprocess: Preprocess
    pinned_name: str = ""  # Of a model from the Hub.


class Clip(ImageTower):
    """A trainer's `self.clip`. With `fast` off, both towers run through open_clip's own code."""

    def __init__(self, name: str, parts: Parts, precision: Precision, fast: bool = True) -> None:
        super().__init__(name, parts.model, parts.preprocess, precision, fast)
        self.pinned_name = parts.pinned_name or name
        self.text = TextTower(self.model, parts.tokenizer)
        self._parts = parts
        self._text_fingerprint = Fingerprint(self.model, image=False)
        self._fingerprints = self._image_fingerprint, self._text_fingerprint

    @cached_property
    def feature_width(self) -> int:
        return self.text.encode(self.text.padded([self.text.frame([])])).shape[-1]

    @property
    def relative_scale(self) -> float:
        """For constants that were published at CLIP's logit scale of 100."""
        return round(self.logit_scale / 100, 3)

    def text_parameters(self) -> list[nn.Parameter]:
        named = self.model.named_parameters()
        return [value for name, value in named if not name.startswith(("visual.", "logit_"))]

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

    def reads_as_loaded(self) -> bool:
        """Whether a text's features are still those that `fingerprint` stands for."""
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
