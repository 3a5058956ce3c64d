"""All that a classifier is made from. It is what a classifier's file holds."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cliptune.backbone import Clip, ImageModel, ImageTower, Precision, load_clip
from cliptune.backbone.image_only import load_image_only
from cliptune.backbone.names import BackboneSource, from_anywhere
from cliptune.backbone.quick_loading import load_image_tower
from cliptune.data.classes import Classes
from cliptune.errors import CliptuneError
from cliptune.heads import Confidence
from cliptune.prompts.checkpoints import Checkpoint
from cliptune.values import Setting

from .decision import Decision
from .prediction import UNKNOWN

CLASSIFIER_FORMAT = 2
AUTO = "Auto"  # The method that chooses a head.


@dataclass(frozen=True)
class ModelConfig:
    classes: Classes
    backbone: str
    method: str
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 1
    learned: Checkpoint | None = None
    is_on_disk: bool = True  # Whether `learned` can be read from its path.
    reject: float = 0.0
    image_weights_sum: float | None = None  # Of the backbone that it was made with, if known.
    multi_label: bool = False
    decision: Decision = field(default_factory=Decision)

    @property
    def confidence(self) -> Confidence | None:
        """It holds for the method that was calibrated, on its own classes, and for no other."""
        metadata = self.learned.metadata if self.learned else {}
        if "confidence" not in metadata or metadata["trainer"] != self.method:
            return None
        theirs, ours = Classes.recorded(metadata), self.classes
        is_own = (theirs.labels, theirs.names) == (ours.labels, ours.names)
        return Confidence.from_state(metadata["confidence"]) if is_own else None

    @property
    def checked_seed(self) -> int:
        """For scikit-learn. One below zero is Dassl's "no seed", and is 1, as in a run."""
        Setting(1, most=2**32 - 1).check("The seed", self.seed)
        return 1 if self.seed < 0 else self.seed

    def having_learned(self, learned: Checkpoint) -> Self:
        """Without the optimizer, and on the CPU, so that a pickle opens on any machine."""
        weights = {name: weight.cpu() for name, weight in learned.weights.items()}
        learned = replace(learned, weights=weights, optimizer=None)
        return replace(self, learned=learned, is_on_disk=False)

    def with_confidence(self, confidence: Confidence) -> Self:
        learned: Any = self.learned
        metadata = learned.metadata | {"confidence": confidence.state()}
        return self.having_learned(replace(learned, metadata=metadata))

    def check_backbone(self, model: ImageModel) -> None:
        expected = self.image_weights_sum
        if expected and not math.isclose(expected, model.image_weights_sum):
            raise CliptuneError(
                f"The backbone {self.backbone} has other weights than the one that this classifier "
                "was made with. Give --backbone that one."
            )

    def check_rejectable(self) -> None:
        if self.reject and self.multi_label:
            raise CliptuneError(
                "With several labels a picture, one that shows none of the classes gets none. "
                "Leave --reject out."
            )
        if self.reject and UNKNOWN in map(str.lower, self.classes.labels):
            raise CliptuneError(
                f"A class is called {UNKNOWN!r}, as a rejected picture is. Rename it."
            )

    def as_checkpoint(self, path: Path, summary: dict[str, Any] | None = None) -> Checkpoint:
        learned = self.learned or Checkpoint(path, {}, None, None, None, {})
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
            "multi_label": self.multi_label,
            "decision": _plain(asdict(self.decision)),
            "summary": _plain(summary),
        }
        metadata = learned.metadata | {"classifier": own}
        return replace(learned, path=path, optimizer=None, metadata=metadata)

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """A plain checkpoint is the classifier of the method that trained it."""
        metadata = checkpoint.metadata
        if "classifier" not in metadata:
            if not {"trainer", "backbone", "classnames"} <= metadata.keys():
                raise CliptuneError(
                    f"{checkpoint.path} does not say what its method and its classes are. Give "
                    "it as --prompt, with --method and --classes."
                )
            return cls(
                Classes.recorded(metadata),
                metadata["backbone"],
                metadata["trainer"],
                learned=checkpoint,
            )
        own = metadata["classifier"]
        if own["format"] > CLASSIFIER_FORMAT:
            raise CliptuneError(
                f"{checkpoint.path} was saved by a newer cliptune. Upgrade to read it."
            )
        classes = Classes.recorded(own, template=own["template"], family=own["family"])
        kept = "backbone", "method", "options", "seed", "reject", "image_weights_sum", "multi_label"
        settings = {key: own[key] for key in kept if key in own}
        decision = Decision(**own.get("decision", {}))
        return cls(
            classes,
            learned=checkpoint if checkpoint.weights else None,
            decision=decision,
            **settings,
        )


class OwnBackbone:
    """Loads a classifier's backbone and second encoder once. A pickle holds only its source."""

    def __init__(self, source: BackboneSource) -> None:
        self._source = source
        self._loaded: dict[tuple[Precision, bool], Clip] = {}
        self._is_lent: set[tuple[Precision, bool]] = set()
        self._towers: dict[Precision, ImageTower] = {}
        self._seconds: dict[tuple[str, Precision], ImageModel] = {}

    def second(self, name: str, clip: ImageTower) -> ImageModel:
        if (key := (name, clip.precision)) not in self._seconds:
            self._seconds[key] = load_image_only(name, clip)
        return self._seconds[key]

    def image_tower(self, precision: Precision) -> ImageTower:
        """Alone where that is quicker than the whole model."""
        if (precision, True) not in self._loaded and isinstance(self._source, str | os.PathLike):
            tower = self._towers.get(precision) or load_image_tower(str(self._source), precision)
            if tower:
                return self._towers.setdefault(precision, tower)
        return self.shared(precision, fast=True)

    def shared(self, precision: Precision, fast: bool) -> Clip:
        """For those who never change it."""
        key = precision, fast
        if key in self._is_lent or key not in self._loaded:
            self.own(*key)
            self._is_lent.remove(key)
        return self._loaded[key]

    def own(self, precision: Precision, fast: bool) -> Clip:
        """For a trainer, which may change it: a copy of the last, if that is as it was loaded."""
        key = precision, fast
        last = self._loaded.get(key)
        self._loaded[key] = clip = (last and last.as_loaded()) or load_clip(self._source, *key)
        self._is_lent.add(key)
        return clip

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)


def for_any_method(options: Mapping[str, Any]) -> dict[str, Any]:
    """Whole config keys, and the precision."""
    return {
        key: value
        for key, value in options.items()
        if ("." in key or key == "PREC") and not key.startswith("APPROXIMATE.")
    }


def _plain(value: Any) -> Any:
    """Paths and numpy's numbers would be pickled as objects, which no reader here rebuilds."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.number):
        return value.item()
    return value if type(value) in (bool, int, float, type(None)) else str(value)
