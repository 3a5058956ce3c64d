"""A learned model that its trainer's options describe, under its authors' names for the weights."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from cliptune.backbone import Clip

from .checkpoints import Checkpoint
from .model import LearnedModel


class ConfiguredModel(LearnedModel):
    """It is built as `Model(clip, classnames, options)`. Write `holds` and `options_in`."""

    defaults: ClassVar[Any]  # The trainer's options.
    # Those that change its answers, but no weight's shape.
    decisive: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def options_in(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        """The options that a file shows by its weights, as the authors' files must."""
        return {}

    @classmethod
    def stored_options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        recorded = checkpoint.metadata.get("options", {})
        names = {*cls.decisive, "TEMPLATE"} & {item.name for item in fields(cls.defaults)}
        options = {name: recorded[name] for name in names & recorded.keys()}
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
