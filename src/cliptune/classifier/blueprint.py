"""All that a classifier is made from. It is what a classifier's file holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cliptune.backbone.loading import from_anywhere
from cliptune.data.classes import Classes
from cliptune.errors import CliptuneError
from cliptune.heads import Confidence
from cliptune.prompts.checkpoints import Checkpoint

CLASSIFIER_FORMAT = 1


@dataclass(frozen=True)
class Blueprint:
    classes: Classes
    backbone: str
    method: str
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 1
    learned: Checkpoint | None = None
    is_on_disk: bool = True  # Whether `learned` can be read from its path.
    reject: float = 0.0
    image_weights_sum: float | None = None  # Of the backbone that it was made with, if known.

    @property
    def confidence(self) -> Confidence | None:
        """It holds for the method that was calibrated, on its own classes, and for no other."""
        about = self.learned.metadata if self.learned else {}
        if "confidence" not in about or about["trainer"] != self.method:
            return None
        theirs, ours = Classes.recorded(about), self.classes
        is_own = (theirs.labels, theirs.names) == (ours.labels, ours.names)
        return Confidence.from_state(about["confidence"]) if is_own else None

    def as_checkpoint(self, path: Path) -> Checkpoint:
        if self.learned is None:
            raise CliptuneError(
                f"There is nothing to save: {self.method} has learned nothing. Call `fit` first, "
                "with the method Auto if this one takes no labels."
            )
        own = {
            "format": CLASSIFIER_FORMAT,
            "method": self.method,
            "options": _plain(self.options),
            "labels": self.classes.labels,
            "names": self.classes.names,
            "template": self.classes.template,
            "family": self.classes.family,
            "backbone": from_anywhere(self.backbone),
            "image_weights_sum": self.image_weights_sum,
            "seed": int(self.seed),
            "reject": float(self.reject),
        }
        about = self.learned.metadata | {"classifier": own}
        return replace(self.learned, path=path, optimizer=None, metadata=about)

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """A plain checkpoint is the classifier of the method that trained it."""
        about = checkpoint.metadata
        if "classifier" not in about:
            if not {"trainer", "backbone", "classnames"} <= about.keys():
                raise CliptuneError(
                    f"{checkpoint.path} does not say what its method and its classes are. Give "
                    "it as --prompt, with --method and --classes."
                )
            return cls(
                Classes.recorded(about), about["backbone"], about["trainer"], learned=checkpoint
            )
        own = about["classifier"]
        if own["format"] > CLASSIFIER_FORMAT:
            raise CliptuneError(
                f"{checkpoint.path} was saved by a newer cliptune. Upgrade to read it."
            )
        classes = Classes.recorded(own, template=own["template"], family=own["family"])
        kept = ("backbone", "method", "options", "seed", "reject", "image_weights_sum")
        return cls(classes, learned=checkpoint, **{key: own[key] for key in kept})


def _plain(value: Any) -> Any:
    """Paths and numpy's numbers would be pickled as objects, which no reader here rebuilds."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if type(value) in (bool, int, float, type(None)) else str(value)
