"""What a method learns, in the form in which any other method can start from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from cliptune.backbone import Clip
from cliptune.backbone.image_model import Observer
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
        """By default there are no vectors, and the sentences are as they were written."""
        return Prompts(torch.empty(1, 1, 0, self.clip.text.width, device=self.clip.device))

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


class ConfiguredModel(LearnedModel):
    """A model that its trainer's options describe, under its authors' names for the weights.

    It is built as `Model(clip, classnames, options)`. Write `holds` and `options_in`.
    """

    defaults: ClassVar[Any]  # The trainer's options.
    # Those that change its answers, but no weight's shape.
    decisive: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def options_in(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """The options that a file shows by its weights, as the authors' files must."""
        return {}

    @classmethod
    def stored_options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        names = {*cls.decisive, "TEMPLATE"} & {item.name for item in fields(cls.defaults)}
        options = {name: checkpoint.options[name] for name in names & checkpoint.options.keys()}
        return options | cls.options_in(checkpoint)

    @classmethod
    def keeps_wording(cls, checkpoint: Checkpoint, classnames: Sequence[str]) -> bool:
        """Not where TEMPLATE follows the dataset, and these are other classes than the file's."""
        return getattr(cls.defaults, "TEMPLATE", "") is not None or checkpoint.is_for(classnames)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> Self:
        options = replace(cls.defaults, **cls.stored_options(checkpoint))
        model = cls(clip, classnames, options)  # type: ignore[call-arg]
        model.load(checkpoint)
        return model

    def load(self, checkpoint: Checkpoint) -> None:
        """The authors' files hold the frozen towers too, which are left out."""
        own = self.state_dict()
        learned = {key: value for key, value in checkpoint.weights.items() if key in own}
        replace(checkpoint, weights=learned).load_into(self)

    def place(self, key: str, value: Tensor | nn.Module) -> Any:
        """Add a parameter or a layer under a dotted key, and return it. Read it with `at`."""
        *path, name = key.split(".")
        parent: nn.Module = self
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = getattr(parent, part)
        if isinstance(value, Tensor):
            value = nn.Parameter(value.detach().clone())
        setattr(parent, name, value)
        return getattr(parent, name)

    def at(self, key: str) -> Any:
        path, _, name = key.rpartition(".")
        return getattr(self.get_submodule(path), name)
