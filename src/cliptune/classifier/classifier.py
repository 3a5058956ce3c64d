"""Any method as an ordinary image classifier."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import DEFAULT_BACKBONE
from cliptune.backbone.loading import BackboneSource, backbone_name
from cliptune.data import UnreadableImage
from cliptune.data.classes import (
    Classes,
    ClassNames,
    GivenNames,
    check_classnames,
    label_indices,
    plain_text,
)
from cliptune.data.pictures import Encoded, Picture, is_one_picture, listed, open_picture
from cliptune.engine import OnlineTrainer, Skipped
from cliptune.errors import CliptuneError
from cliptune.progress import show_messages
from cliptune.prompts.checkpoints import open_checkpoint

from .backbone import OwnBackbone
from .blueprint import Blueprint
from .built import Built
from .choosing import AUTO, Example, FitSummary, any_labels
from .export import export
from .measuring import embed, metrics_of
from .prediction import Prediction
from .stored import read_blueprint


class Classifier:
    """Tells which of `classnames` a picture shows.

    `backbone` is a name, a folder, a file, or a model from open_clip, transformers or OpenAI's
    `clip.load`, which is copied and left as it is. `method` is any trainer that `cliptune list`
    shows, and `options` are its own, such as {"N_VIEWS": 32}. `prompt` is a run folder or a
    checkpoint. `names` gives the words that the model reads, where they are not the labels.
    """

    summary: FitSummary | None = None  # Of the last `fit` that chose.

    def __init__(
        self,
        classnames: ClassNames,
        backbone: BackboneSource = DEFAULT_BACKBONE,
        method: str = "TPT",
        prompt: str | os.PathLike[str] | None = None,
        *,
        names: GivenNames = None,
        options: Mapping[str, Any] | None = None,
        approximate: bool = False,
        seed: int = 1,
        use_cuda: bool = True,
        verbose: bool = False,
    ) -> None:
        if verbose:
            show_messages()
        labels = check_classnames(classnames)
        learned = open_checkpoint(Path(prompt)) if prompt else None
        classes = Classes.for_prompt(labels, names, learned.metadata if learned else {})
        backbone = plain_text(backbone) if isinstance(backbone, str) else backbone
        options = {**(options or {}), **({"APPROXIMATE.ENABLED": True} if approximate else {})}
        blueprint = Blueprint(classes, backbone_name(backbone), method, options, seed, learned)
        self.classnames, self.method = labels, method
        self._take(Built(blueprint, OwnBackbone(backbone), use_cuda))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backbone: BackboneSource | None = None,
        *,
        reject: float | None = None,
        use_cuda: bool = True,
    ) -> Self:
        """From `save`'s file, `fit`'s folder or a finished run. Give `backbone` if it has moved."""
        blueprint = read_blueprint(Path(path).expanduser())
        blueprint = blueprint if reject is None else replace(blueprint, reject=reject)
        backbone = blueprint.backbone if backbone is None else backbone
        classifier = cls.__new__(cls)
        classifier.classnames, classifier.method = blueprint.classes.labels, blueprint.method
        blueprint = replace(blueprint, backbone=backbone_name(backbone))
        classifier._take(Built(blueprint, OwnBackbone(backbone), use_cuda))
        return classifier

    # Tuning needs gradients, which a caller's inference mode would forbid for good.
    @torch.inference_mode(False)
    def _take(self, built: Built) -> None:
        _ = built.readout if built.blueprint.reject else built.trainer  # Bad input fails now.
        self._built = built

    @property
    def reject(self) -> float:
        """The share of known pictures that are answered "unknown", with all as unfamiliar."""
        return self._built.blueprint.reject

    @reject.setter
    def reject(self, share: float) -> None:
        self._built = self._built.rejecting(share)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: str | os.PathLike[str] | Encoded | IO[bytes] | Image.Image
    ) -> Prediction: ...
    @overload
    def predict(self, images: np.ndarray | Tensor) -> Any: ...
    @overload
    def predict(self, images: Iterable[Picture]) -> list[Prediction]: ...
    @torch.inference_mode(False)
    def predict(self, images: Any) -> Any:
        """One picture gives one prediction; a list of them, or an array [N, ...], gives a list."""
        predictions = list(self._each_prediction(listed(images)))
        return predictions[0] if is_one_picture(images) else predictions

    @torch.inference_mode(False)
    def evaluate(self, images: Iterable[Picture], labels: Iterable[str | int]) -> dict[str, Any]:
        """The metrics of a run's results.json. They take no account of rejection."""
        pictures, indices = zip(*self._examples(images, labels), strict=True)
        return metrics_of(self._each_prediction(pictures), indices, self.classnames)

    @torch.inference_mode(False)
    def embed(self, images: Any) -> np.ndarray:
        """The unit features that the method classifies: [D] of one picture, [N, D] of several."""
        features = embed(self._built.trainer, listed(images))
        return features[0] if is_one_picture(images) else features

    @torch.inference_mode(False)
    def fit(
        self,
        images: Iterable[Picture],
        labels: Iterable[str | int] | None = None,
        epochs: int = 50,
        *,
        methods: Sequence[str] = (),
    ) -> Self:
        """Learn afresh from a few pictures, labelled by class name or index.

        A test-time method learns its starting prompt with CoOp, and goes on tuning from there.
        The method "Auto" chooses, also among the trained `methods`, and needs no labels.
        """
        if self.method != AUTO and (labels is None or methods):
            raise CliptuneError(f'Only method="{AUTO}" takes `methods`, or goes without labels.')
        examples = self._examples(images, labels)
        for picture, _ in examples:
            open_picture(picture)
        if self.method == AUTO:
            built, self.summary = self._built.chosen(examples, labels is not None, methods, epochs)
        else:
            built = self._built.trained(examples, epochs)
        self._take(built)
        return self

    def reset(self) -> None:
        """Empty an online method's memory of the pictures that it has seen."""
        if isinstance(self._built.trainer, OnlineTrainer):
            self._built.trainer.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the classifier, for `load`. The file also serves as `prompt` and as --model-dir."""
        self._built.save(Path(path).expanduser())

    @torch.inference_mode(False)
    def export(self, path: str | os.PathLike[str]) -> None:
        """As one ONNX graph if `path` ends in .onnx, else as a linear head in safetensors."""
        export(self._built.trainer, self._built.readout, Path(path).expanduser())

    def _each_prediction(self, pictures: Sequence[Picture]) -> Iterator[Prediction]:
        for outcome in self._built.outcomes(pictures):
            if isinstance(outcome, Skipped):
                raise UnreadableImage(outcome.reason)
            yield outcome[1]

    def _examples(self, images: Any, labels: Iterable[str | int] | None) -> list[Example]:
        pictures = listed(images)
        indices = (
            any_labels(len(pictures), len(self.classnames))
            if labels is None
            else label_indices(labels, self.classnames)
        )
        if not pictures or len(pictures) != len(indices):
            raise CliptuneError(f"There are {len(pictures)} pictures and {len(indices)} labels.")
        return list(zip(pictures, indices, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        """A trainer holds locks and gradients, so a copy builds its own, with an empty memory."""
        built = self._built
        parts = replace(built.blueprint, is_on_disk=False), built.backbone, built.use_cuda
        return vars(self) | {"_built": parts, "_fingerprint": built.trainer.image_model.fingerprint}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fingerprint = state.pop("_fingerprint")
        vars(self).update(state)
        self._take(Built(*state["_built"]))
        if self._built.trainer.image_model.fingerprint != fingerprint:
            raise CliptuneError(
                f"The backbone {self._built.blueprint.backbone} has changed since this classifier "
                "was made. Put it back, or make the classifier again."
            )
