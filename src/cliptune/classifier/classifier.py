"""Any method as an ordinary image classifier."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, cast, overload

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
from cliptune.data.collection import Item
from cliptune.data.pictures import Encoded, Picture, is_one_picture, listed, open_picture
from cliptune.errors import CliptuneError
from cliptune.files import write_atomically
from cliptune.progress import show_messages
from cliptune.prompts.checkpoints import checkpoint_bytes, open_checkpoint, read_checkpoint

from .best_model import Fitter
from .config import AUTO, ModelConfig, OwnBackbone
from .export import export
from .loading import build_model, read_config
from .model import Model
from .prediction import Prediction, metrics_of
from .summary import FitSummary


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
        device: str = "auto",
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
        config = ModelConfig(classes, backbone_name(backbone), method, options, seed, learned)
        self.classnames, self.method = labels, method
        self._set_model(build_model(config, OwnBackbone(backbone), _device(device, use_cuda)))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backbone: BackboneSource | None = None,
        *,
        reject: float | None = None,
        device: str = "auto",
        use_cuda: bool = True,
    ) -> Self:
        """From `save`'s file, `fit`'s folder or a finished run. Give `backbone` if it has moved."""
        config = read_config(Path(path).expanduser())
        config = config if reject is None else replace(config, reject=reject)
        backbone = config.backbone if backbone is None else backbone
        classifier = cls.__new__(cls)
        classifier.classnames, classifier.method = config.classes.labels, config.method
        config = replace(config, backbone=backbone_name(backbone))
        classifier._set_model(build_model(config, OwnBackbone(backbone), _device(device, use_cuda)))
        return classifier

    # Tuning needs gradients, which a caller's inference mode would forbid for good.
    @torch.inference_mode(False)
    def _set_model(self, model: Model) -> None:
        _ = model.image_model, model.threshold  # Bad input fails now.
        self._model = model

    @property
    def reject(self) -> float:
        """The share of known pictures that are answered "unknown", with all as unfamiliar."""
        return self._model.config.reject

    @reject.setter
    def reject(self, share: float) -> None:
        self._model = self._model.rejecting(share)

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
        """The metrics of a run's results.json. They take no account of rejection.

        An online method starts from its present memory, and keeps nothing of these pictures.
        """
        examples = self._examples(images, labels)
        with self._model.remembering_nothing():
            predictions = list(self._each_prediction([item.picture for item in examples]))
        return metrics_of(predictions, [item.labels[0] for item in examples], self.classnames)

    @torch.inference_mode(False)
    def embed(self, images: Any) -> np.ndarray:
        """The unit features that the method classifies: [D] of one picture, [N, D] of several."""
        features = self._model.embed(listed(images)).numpy()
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
        for item in examples:
            open_picture(item.picture)
        if self.method == AUTO:
            model, self.summary = Fitter(self._model, examples, methods, epochs).fit()
        else:
            model = cast(Any, self._model).trained(examples, epochs)
        self._set_model(model)
        return self

    def reset(self) -> None:
        """Empty an online method's memory of the pictures that it has seen."""
        self._model.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the classifier, for `load`. The file also serves as `prompt` and as --model-dir."""
        file = self._model.checkpoint(Path(path).expanduser())
        write_atomically(file.path, checkpoint_bytes(file), replaces=_is_saved_classifier)

    @torch.inference_mode(False)
    def export(self, path: str | os.PathLike[str]) -> None:
        """As one ONNX graph if `path` ends in .onnx, else as a linear head in safetensors."""
        export(self._model, Path(path).expanduser())

    def _each_prediction(self, pictures: Sequence[Picture]) -> Iterator[Prediction]:
        for outcome in self._model.predict(pictures):
            if isinstance(outcome, UnreadableImage):
                raise outcome
            yield outcome[1]

    def _examples(self, images: Any, labels: Iterable[str | int] | None) -> list[Item]:
        pictures = listed(images)
        if labels is None and pictures:
            return [Item(picture) for picture in pictures]
        indices = [] if labels is None else label_indices(labels, self.classnames)
        if not pictures or len(pictures) != len(indices):
            raise CliptuneError(f"There are {len(pictures)} pictures and {len(indices)} labels.")
        return [Item(picture, (index,)) for picture, index in zip(pictures, indices, strict=True)]

    def __getstate__(self) -> dict[str, Any]:
        """A trainer holds locks and gradients, so a copy builds its own, with an empty memory."""
        model, config = self._model, self._model.config
        config = config.having_learned(config.learned) if config.learned else config
        parts = config, model.backbone, model.device
        return vars(self) | {"_model": parts, "_fingerprint": model.image_model.fingerprint}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fingerprint = state.pop("_fingerprint")
        vars(self).update(state)
        self._set_model(build_model(*state["_model"]))
        if not self._model.image_model.has_fingerprint(fingerprint):
            raise CliptuneError(
                f"The backbone {self._model.config.backbone} has changed since this classifier "
                "was made. Put it back, or make the classifier again."
            )


def _device(device: str, use_cuda: bool) -> str:
    return "cpu" if device == "auto" and not use_cuda else str(device)


def _is_saved_classifier(path: Path) -> bool:
    """The first release's have no `classifier` entry, but say that no dataset was trained on."""
    with suppress(CliptuneError):
        metadata = read_checkpoint(path).metadata
        return "classifier" in metadata or metadata.get("dataset") == "PictureDataset"
    return False
