"""Any method as an ordinary image classifier."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Self, cast, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import DEFAULT_BACKBONE
from cliptune.backbone.names import BackboneSource, backbone_name
from cliptune.data import UnreadableImage
from cliptune.data.classes import (
    Classes,
    ClassNames,
    GivenNames,
    check_classnames,
    each_label,
    label_indices,
    plain_text,
)
from cliptune.data.collection import Item
from cliptune.data.names import other_labels
from cliptune.data.pictures import Encoded, Picture, is_one_picture, listed, open_picture
from cliptune.errors import CliptuneError, some_of
from cliptune.files import write_atomically
from cliptune.progress import show_messages
from cliptune.prompts.checkpoints import checkpoint_bytes, open_checkpoint, read_checkpoint

from .best_model import Fitter
from .config import AUTO, ModelConfig, OwnBackbone
from .decision import EVEN, Decision
from .examples import MAX_LABELLED_KEPT
from .export import export
from .loading import build_model, read_config, read_summary
from .model import Model
from .prediction import JOINER, Prediction, metrics_of
from .summary import FitSummary

Labels = Iterable[Any]  # For each picture a name or an index; None; or a list of names.


class Classifier:
    """Tells which of `classnames` a picture shows.

    `backbone` is a name, a folder, a file, or a model from open_clip, transformers or OpenAI's
    `clip.load`, which is copied and left as it is. `method` is any trainer that `cliptune list`
    shows, and `options` are its own, such as {"N_VIEWS": 32}. `prompt` is a run folder or a
    checkpoint. `names` gives the words that the model reads, where they are not the labels, as a
    dict or a file. With `multi_label`, a picture's labels are a list of names. `device` is auto,
    cpu, cuda, cuda:N or mps. `verbose` turns on messages and progress bars.
    """

    summary: FitSummary | None = None  # What the method "Auto" tried, chose and estimated.

    def __init__(
        self,
        classnames: ClassNames,
        backbone: BackboneSource = DEFAULT_BACKBONE,
        method: str = "TPT",
        prompt: str | os.PathLike[str] | None = None,
        *,
        names: GivenNames = None,
        options: Mapping[str, Any] | None = None,
        multi_label: bool = False,
        approximate: bool = False,
        seed: int = 1,
        device: str = "auto",
        use_cuda: bool = True,
        verbose: bool = False,
    ) -> None:
        if verbose:
            show_messages()
        labels = check_classnames(classnames)
        method = plain_text(method) if isinstance(method, str) else repr(method)
        learned = open_checkpoint(_as_path(prompt)) if prompt else None
        classes = Classes.for_prompt(labels, names, learned.metadata if learned else {})
        backbone = plain_text(backbone) if isinstance(backbone, str) else backbone
        if not isinstance(options, Mapping | None):
            raise CliptuneError(f"`options` is a {type(options).__name__}. Give a dict.")
        options = {**(options or {}), **({"APPROXIMATE.ENABLED": True} if approximate else {})}
        config = ModelConfig(classes, backbone_name(backbone), method, options, seed, learned)
        if multi_label and method != AUTO:
            raise CliptuneError(f'Only method="{AUTO}" takes several labels a picture.')
        stored = learned.metadata.get("classifier", {}) if learned else {}
        config = replace(config, multi_label=bool(stored.get("multi_label", multi_label)))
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
        config = read_config(_as_path(path))
        config = config if reject is None else replace(config, reject=reject)
        backbone = config.backbone if backbone is None else backbone
        classifier = cls.__new__(cls)
        classifier.classnames, classifier.method = config.classes.labels, config.method
        classifier.summary = read_summary(config)
        config = replace(config, backbone=backbone_name(backbone))
        classifier._set_model(build_model(config, OwnBackbone(backbone), _device(device, use_cuda)))
        return classifier

    def __repr__(self) -> str:
        classes, backbone = some_of(list(map(repr, self.classnames))), self._model.config.backbone
        return f"Classifier([{classes}], backbone={backbone!r}, method={self.method!r})"

    # Tuning needs gradients, which a caller's inference mode would forbid for good.
    @torch.inference_mode(False)
    def _set_model(self, model: Model) -> None:
        model.check()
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
    def evaluate(self, images: Iterable[Picture], labels: Labels) -> dict[str, Any]:
        """The metrics of a run's results.json. They take no account of rejection.

        An online method starts from its present memory, and keeps nothing of these pictures.
        """
        examples, unlabelled = self._examples(images, labels, self.classnames)
        if unlabelled:
            raise CliptuneError(f"{len(unlabelled):,} of the pictures to evaluate have no label.")
        with self._model.remembering_nothing():
            predictions = list(self._each_prediction([item.picture for item in examples]))
        return metrics_of(predictions, [item.labels for item in examples], self.classnames)

    @torch.inference_mode(False)
    def embed(self, images: Any) -> np.ndarray:
        """The unit features that the method classifies: [D] of one picture, [N, D] of several."""
        features = self._model.embed(listed(images)).numpy()
        return features[0] if is_one_picture(images) else features

    @torch.inference_mode(False)
    def fit(
        self,
        images: Iterable[Picture],
        labels: Labels | None = None,
        epochs: int = 50,
        *,
        methods: Sequence[str] = (),
        prior: str | Mapping[str, float] = EVEN,
        recall: Mapping[str, float] | None = None,
        precision: Mapping[str, float] | None = None,
    ) -> Self:
        """Learn afresh from a few pictures, labelled by class name or index.

        A test-time method learns its starting prompt with CoOp, and goes on tuning from there.
        The method "Auto" chooses, also among the trained `methods`. It learns from pictures whose
        label is None too, or goes without labels.
        """
        examples, pool = self._examples(images, labels, self.classnames)
        prior = prior if isinstance(prior, str) else dict(prior)
        decision = Decision(prior, dict(recall or {}), dict(precision or {}))
        if self.method != AUTO and (pool or methods or decision != Decision()):
            raise CliptuneError(
                f'Only method="{AUTO}" takes `methods`, a prior or thresholds, or goes without '
                "labels."
            )
        for item in examples or pool:
            open_picture(item.picture)
        if self.method == AUTO:
            model = self._model.with_config(replace(self._model.config, decision=decision))
            model, self.summary = Fitter(model, examples, pool, methods, epochs).fit()
        else:
            model, self.summary = cast(Any, self._model).trained(examples, epochs), None
        self._set_model(model)
        return self

    @torch.inference_mode(False)
    def add(
        self,
        images: Iterable[Picture],
        labels: Labels | None = None,
        *,
        names: GivenNames = None,
        prior: str | Mapping[str, float] | None = None,
    ) -> Self:
        """Fit again, on these pictures and on the features that it has kept of its earlier ones.

        A label that it does not know becomes a further class, whose words `names` may give.
        A `prior` replaces the one that it had.
        """
        if not (earlier := getattr(self._model, "examples", None)):
            raise CliptuneError(
                f'Only a classifier that method="{AUTO}" or `cliptune fit` has made keeps its '
                f"examples, since format 2 and up to {MAX_LABELLED_KEPT:,}. Fit on all pictures."
            )
        config, labels = self._model.config, labels if labels is None else each_label(labels)
        given = chain.from_iterable(self._as_several(label) for label in labels or ())
        new = other_labels(
            self.classnames, [plain_text(one) for one in given if isinstance(one, str)]
        )
        classnames, own = check_classnames([*self.classnames, *dict.fromkeys(new)]), config.classes
        stored = dict(zip(own.labels, own.names, strict=True))
        classes = replace(
            own, labels=classnames, names=Classes.named(classnames, names, stored).names
        )
        examples, pool = self._examples(images, labels, classnames)
        for item in examples or pool:
            open_picture(item.picture)
        decision = replace(config.decision, prior=prior or config.decision.prior)
        model = self._model.with_config(replace(config, classes=classes, decision=decision))
        model, summary = Fitter(model, examples, pool, earlier=earlier).fit()
        self._set_model(model)
        self.classnames, self.summary = classnames, summary
        return self

    def reset(self) -> None:
        """Empty an online method's memory of the pictures that it has seen."""
        self._model.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the classifier, for `load`. What it learned also serves as `prompt`."""
        file = self._model.checkpoint(_as_path(path), self.summary)
        write_atomically(file.path, checkpoint_bytes(file), replaces=_is_saved_classifier)

    @torch.inference_mode(False)
    def export(self, path: str | os.PathLike[str]) -> None:
        """As one ONNX graph if `path` ends in .onnx, else as a linear head in safetensors."""
        export(self._model, _as_path(path))

    def _each_prediction(self, pictures: Sequence[Picture]) -> Iterator[Prediction]:
        for outcome in self._model.predict(pictures):
            if isinstance(outcome, UnreadableImage):
                raise outcome
            yield outcome[1]

    def _examples(
        self, images: Any, labels: Labels | None, classnames: Sequence[str]
    ) -> tuple[list[Item], list[Item]]:
        """The labelled pictures, and the others."""
        pictures = listed(images)
        given = [None] * len(pictures) if labels is None else each_label(labels)
        if not pictures or len(pictures) != len(given):
            raise CliptuneError(f"There are {len(pictures)} pictures and {len(given)} labels.")
        several = list(map(self._as_several, given))
        indices = iter(label_indices(list(chain.from_iterable(several)), classnames))
        examples, pool = list[Item](), list[Item]()
        for picture, label, own in zip(pictures, given, several, strict=True):
            item = Item(picture, tuple(sorted(set(islice(indices, len(own))))))
            (pool if label is None else examples).append(item)
        return examples, pool

    def _as_several(self, label: Any) -> list[Any]:
        multi_label = self._model.config.multi_label
        if isinstance(label, str) and multi_label:
            return [name.strip() for name in label.split(JOINER) if name.strip()]
        if not isinstance(label, list | tuple | set):
            return [] if label is None else [label]
        if not multi_label:
            raise CliptuneError(f"A picture has the labels {label}. Give one, or multi_label=True.")
        if not all(isinstance(name, str) for name in label):  # [0, 1] could be indices or flags.
            raise CliptuneError(f"Give a picture's several labels as names, and not as {label}.")
        return list(label)

    def __getstate__(self) -> dict[str, Any]:
        """A trainer holds locks and gradients, so a copy builds its own, with an empty memory."""
        model, config = self._model, self._model.config
        config = config.having_learned(config.learned) if config.learned else config
        parts = config, model.backbone, model.device
        return vars(self) | {"_model": parts, "_fingerprint": model.backbone_digest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fingerprint = state.pop("_fingerprint")
        vars(self).update(state)
        self._set_model(build_model(*state["_model"]))
        if self._model.backbone_digest != fingerprint:
            raise CliptuneError(
                f"The backbone {self._model.config.backbone} has changed since this classifier "
                "was made. Put it back, or make the classifier again."
            )


def _as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise CliptuneError(f"A value of type {type(given).__name__} is not a path. Give a path.")
    return Path(given).expanduser()


def _device(device: str, use_cuda: bool) -> str:
    return "cpu" if device == "auto" and not use_cuda else str(device)


def _is_saved_classifier(path: Path) -> bool:
    """The first release's have no `classifier` entry, but say that no dataset was trained on."""
    with suppress(CliptuneError):
        metadata = read_checkpoint(path).metadata
        return "classifier" in metadata or metadata.get("dataset") == "PictureDataset"
    return False
