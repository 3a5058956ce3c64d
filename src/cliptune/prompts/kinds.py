"""From a checkpoint to the model that it holds, whichever method made it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from cliptune.backbone import Clip

from .checkpoints import Checkpoint
from .configured import ConfiguredModel
from .model import LearnedModel
from .stored import stored_prompt
from .templates import Wording, each_name, template_features


def stored_model(
    checkpoint: Checkpoint,
    clip: Clip,
    classnames: Sequence[str],
    position: str = "end",
    template: str = "a photo of a {}.",
) -> LearnedModel:
    """The kind that `holds` these keys, else CoOp's or CoCoOp's prompt."""
    for kind in _kinds(LearnedModel):
        if "holds" in vars(kind) and kind.holds(checkpoint.weights):
            checkpoint.check_backbone(clip)
            if issubclass(kind, ConfiguredModel) and not kind.keeps_wording(checkpoint, classnames):
                options = checkpoint.metadata.get("options", {}) | {"TEMPLATE": template}
                checkpoint = replace(
                    checkpoint, metadata=checkpoint.metadata | {"options": options}
                )
            return kind.from_checkpoint(checkpoint, clip, classnames).to(clip.device).eval()
    return stored_prompt(checkpoint, clip, classnames, position)


def _kinds(base: type[LearnedModel]) -> Iterator[type[LearnedModel]]:
    """The most specific and the newest first, so that a notebook's cell can be run again."""
    for kind in reversed(base.__subclasses__()):
        yield from _kinds(kind)
        yield kind


class WrittenPrompts(LearnedModel):
    """The model that has learned nothing."""

    def __init__(self, clip: Clip, names: Sequence[Wording], templates: Sequence[str]) -> None:
        super().__init__(clip, [each_name(wording)[0] for wording in names])
        self._names, self._templates = names, templates
        self._features: Tensor | None = None

    def class_features(self, image_features: Tensor | None = None) -> Tensor:
        if self._features is None:
            self._features = template_features(self.clip, self._templates, self._names)[None]
        return self._features
