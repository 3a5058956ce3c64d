"""Any method as an ordinary image classifier."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, cast, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import DEFAULT_BACKBONE
from cliptune.backbone.names import BackboneSource, backbone_name
from cliptune.data.classes import (
    Classes,
    ClassNames,
    GivenNames,
    check_classnames,
    each_label,
    plain_text,
)
from cliptune.data.pictures import FileContent, Item, Picture, is_one_picture, listed
from cliptune.data.viewing import Viewing
from cliptune.errors import CliptuneError, some_of
from cliptune.files import write_atomically
from cliptune.heads.task import task_for
from cliptune.progress import show_messages
from cliptune.prompts.checkpoints import checkpoint_bytes, open_checkpoint
from cliptune.report.counts import Count
from cliptune.report.heat_map import HeatMap

from .. import project
from ..export.files import export
from ..fast.cascade import fast_or_whole
from ..fitting.folder import pictures_of
from ..heat_maps import answer_of, heat_map_of, labels_to_show
from ..model.base import Model
from ..model.config import AUTO, ModelConfig
from ..model.examples import MAX_LABELLED_KEPT, KeptExamples
from ..model.goals import EVEN, Goals, index_of
from ..model.loading import build_model, model_of, read_config, with_its_prompt
from ..model.storage import is_saved_classifier
from ..model.summary import FitSummary
from ..prediction import Prediction
from . import counts, inputs
from .inputs import Labels, as_path

Shares = Mapping[str, float] | None


class Classifier:
    """Tells which of `classnames` a picture shows.

    `backbone` is a name, a folder, a file, or a model from open_clip, transformers or OpenAI's
    `clip.load`, which is copied and left as it is. `method` is any trainer that `cliptune list`
    shows, by default TPT, and `options` are its own, such as {"N_VIEWS": 32}. `prompt` is a run
    folder or a checkpoint. `names` gives the words that the model reads, where they are not the
    labels, as a dict or a file. With `multi_label`, a picture's labels are a list of names. With
    `normal`, one of the classes, it learns that one and answers all else "anomalous". `device` is
    auto, cpu, cuda, cuda:N or mps. `verbose` turns on messages and progress bars.
    """

    _seen: Sequence[Path] = ()  # The files that it has learned from, for a small export.

    def __init__(
        self,
        classnames: ClassNames,
        backbone: BackboneSource = DEFAULT_BACKBONE,
        method: str | None = None,
        prompt: str | os.PathLike[str] | None = None,
        *,
        names: GivenNames = None,
        options: Mapping[str, Any] | None = None,
        multi_label: bool = False,
        normal: str | None = None,
        approximate: bool = False,
        seed: int = 1,
        device: str = "auto",
        use_cuda: bool = True,
        verbose: bool = False,
    ) -> None:
        if verbose:
            show_messages()
        labels, task = inputs.class_labels(classnames, normal), task_for(multi_label)
        method = ("TPT" if normal is None else AUTO) if method is None else method
        method = plain_text(method) if isinstance(method, str) else repr(method)
        learned = open_checkpoint(as_path(prompt)) if prompt else None
        classes = Classes.for_prompt(labels, names, learned.metadata if learned else {})
        backbone = plain_text(backbone) if isinstance(backbone, str) else backbone
        if not isinstance(options, Mapping | None):
            raise CliptuneError(f"`options` is a {type(options).__name__}. Give a dict.")
        options = {**(options or {}), **({"APPROXIMATE.ENABLED": True} if approximate else {})}
        config = ModelConfig(classes, backbone_name(backbone), method, options, seed, learned, task)
        config = config.against(normal, has_own_backbone := backbone != DEFAULT_BACKBONE)
        if method != AUTO:
            config.task.check_can("a trainer", method=method)
        source = backbone if has_own_backbone else None
        self._start(build_model(with_its_prompt(config), _device(device, use_cuda), source))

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
        """From `save`'s file, `fit`'s folder or a finished run. Give `backbone` if it has moved.

        An ONNX export loads too, and only predicts and evaluates.
        """
        config = read_config(place := as_path(path))
        config = config if backbone is None else replace(config, backbone=backbone_name(backbone))
        config = config.deciding(config.goals.changed(reject=reject))
        classifier = cls.__new__(cls)
        classifier._start(build_model(config, _device(device, use_cuda), backbone))
        classifier._seen = pictures_of(place)
        return classifier

    def __repr__(self) -> str:
        classes, backbone = some_of(list(map(repr, self.classnames))), self._model.config.backbone
        return f"Classifier([{classes}], backbone={backbone!r}, method={self.method!r})"

    def _start(self, model: Model) -> None:
        """Every fit begins from this method, though a trained one may win it."""
        self.method, self._options = model.config.method, model.config.options
        self._set_model(model)

    # Tuning needs gradients, which a caller's inference mode would forbid for good.
    @torch.inference_mode(False)
    def _set_model(self, model: Model) -> None:
        model.check()
        self._model = model

    @property
    def classnames(self) -> list[str]:
        return self._model.config.classes.labels

    @property
    def summary(self) -> FitSummary | None:
        """What the method "Auto" tried, chose and estimated."""
        return self._model.config.summary

    @property
    def reject(self) -> float:
        """The share of known pictures that are answered "unknown", with all as unfamiliar."""
        return self._model.config.goals.reject

    @reject.setter
    def reject(self, share: float) -> None:
        self.decide(reject=share)

    def decide(
        self,
        *,
        prior: str | Shares = None,
        recall: Shares = None,
        precision: Shares = None,
        reject: float | None = None,
        false_alarms: float | None = None,
    ) -> Self:
        """Change these without fitting again. `summary` follows, with each threshold's price.

        A `recall`, a `precision` or `false_alarms` replace earlier thresholds. {} removes them.
        """
        own, recall = self._model.config, recall if false_alarms is None else recall or {}
        goals = own.goals.changed(prior=prior, recall=recall, precision=precision, reject=reject)
        self._model = self._model.deciding(goals.with_false_alarms(false_alarms, own.normal))
        return self

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: str | os.PathLike[str] | FileContent | IO[bytes] | Image.Image
    ) -> Prediction: ...
    @overload
    def predict(self, images: np.ndarray | Tensor) -> Any: ...
    @overload
    def predict(self, images: Iterable[Picture]) -> list[Prediction]: ...
    @overload
    def predict(self, images: Any, *, return_errors: bool = ..., fast: bool = ...) -> Any: ...
    @torch.inference_mode(False)
    def predict(self, images: Any, *, return_errors: bool = False, fast: bool = False) -> Any:
        """One picture gives one prediction; a list of them, or an array [N, ...], gives a list.

        With `return_errors`, one that cannot be read gives its `CliptuneError`, and raises none.
        `fast` is for hundreds of pictures or more. A small model then answers where it is sure, so
        that about 1% of the answers differ, and `answered_by` tells which model gave each.
        """
        given = inputs.pictures_or_errors(images) if return_errors else listed(images)
        pictures = [one for one in given if not isinstance(one, CliptuneError)]
        model = fast_or_whole(self._caching_model(), pictures, self._seen) if fast else self._model
        outcomes = inputs.in_order(given, model.predict(pictures), return_errors)
        return outcomes[0] if is_one_picture(images) else outcomes

    @torch.inference_mode(False)
    def evaluate(self, images: Iterable[Picture], labels: Labels) -> dict[str, Any]:
        """The metrics of a run's results.json. Only "whole_rule" takes account of rejection.

        An online method starts from its present memory, and keeps nothing of these pictures.
        """
        examples, unlabelled = inputs.items(self._model.config, images, labels)
        if unlabelled:
            raise CliptuneError(f"{len(unlabelled):,} of the pictures to evaluate have no label.")
        with self._model.remembering_nothing():
            predictions = self.predict([item.picture for item in examples])
        return self._model.metrics(predictions, [item.labels for item in examples])

    @torch.inference_mode(False)
    def explain(self, image: Picture, label: str | None = None) -> HeatMap:
        """Where it finds the evidence for that class, by default for its likeliest.

        The result has the map's `values` and its `peak`, and `draw()` gives a PIL image.
        """
        if not is_one_picture(image):
            raise CliptuneError("`explain` takes one picture at a time.")
        model, [picture] = self._model, listed(image)
        if label is None:
            return heat_map_of(model, picture, labels_to_show(answer_of(model, picture))[0])
        return heat_map_of(model, picture, index_of(label, self.classnames))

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
        recall: Shares = None,
        precision: Shares = None,
        false_alarms: float | None = None,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Learn afresh from a few pictures, labelled by class name or index.

        A test-time method learns its starting prompt with CoOp, and goes on tuning from there.
        The method "Auto" chooses, also among the trained `methods`. It learns from pictures whose
        label is None too, or goes without labels. Pictures of one of the `groups`, such as a
        patient, are held out together. With `normal`, pictures without `labels` are all normal.
        """
        model = self._model.viewing_as(Viewing())
        own = model.config
        if own.normal and labels is None:
            labels = [own.normal] * len(images := listed(images))
        examples, pool = inputs.readable(*inputs.items(own, images, labels, groups))
        prior = prior if isinstance(prior, str) else dict(prior)
        goals = Goals(prior, recall or {}, precision or {}, self.reject)
        goals = goals.with_false_alarms(false_alarms, own.normal)
        if self.method == AUTO:
            model = model_of(
                own.unfitted(method=AUTO, options=self._options, goals=goals), model.runtime
            )
            model = project.fit(model, examples, pool, methods, epochs).model
        elif pool or methods or goals != Goals(reject=self.reject):
            raise CliptuneError(
                f'Only method="{AUTO}" takes `methods`, a prior or thresholds, or goes without '
                "labels."
            )
        else:
            model = cast(Any, model).trained(examples, epochs)
        self._set_model(model)
        self._seen = inputs.files_of([*examples, *pool])
        return self

    def add(
        self,
        images: Iterable[Picture],
        labels: Labels | None = None,
        *,
        names: GivenNames = None,
        prior: str | Shares = None,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Fit again, on these pictures and on the features that it has kept of its earlier ones.

        A label that it does not know becomes a further class, whose words `names` may give.
        A `prior` replaces the one that it had.
        """
        earlier, own = self._kept_examples(), self._model.config
        labels = labels if labels is None else each_label(labels)
        classes = inputs.with_new_classes(own, labels or (), names)
        config = replace(own, classes=classes, goals=own.goals.changed(prior=prior))
        return self._refit(
            config, earlier, *inputs.readable(*inputs.items(config, images, labels, groups))
        )

    def remove(self, label: str) -> Self:
        """Fit again without this class. With one label a picture, its pictures go with it."""
        earlier, own = self._kept_examples(), self._model.config
        at, classes = index_of(label, self.classnames), own.classes
        labels, names = ([*one[:at], *one[at + 1 :]] for one in (classes.labels, classes.names))
        classes = replace(classes, labels=check_classnames(labels), names=names)
        config = replace(own, classes=classes, goals=own.goals.without(self.classnames[at]))
        return self._refit(config, earlier.without_class(at, own.task))

    def _kept_examples(self) -> KeptExamples:
        self._model.config.task.check_can("other examples")
        if self._model.config.method != AUTO or not (examples := self._model.config.examples):
            raise CliptuneError(
                f'Only a classifier that method="{AUTO}" or `cliptune fit` has made keeps its '
                f"examples, since format 2 and up to {MAX_LABELLED_KEPT:,}. Fit on all pictures."
            )
        return examples

    @torch.inference_mode(False)
    def _refit(
        self,
        config: ModelConfig,
        earlier: KeptExamples,
        examples: Sequence[Item[int]] = (),
        pool: Sequence[Item[int]] = (),
    ) -> Self:
        model = model_of(config.unfitted(encoders=config.encoders), self._model.runtime)
        model = project.fit(model, examples, pool, earlier=earlier).model
        if (now := model.config.learned) and config.learned:  # So that no run tests on those.
            now.metadata["trained_on"] += config.learned.metadata["trained_on"]
        self._set_model(model)
        self._seen = [*self._seen, *inputs.files_of([*examples, *pool])]
        return self

    def suggest(self, pictures: Any, count: int = 24) -> list[project.Suggestion]:
        """Those of a list or a folder that are most worth labelling next, as `cliptune suggest`."""
        return inputs.suggest(self._model, pictures, count)

    def search(self, pictures: Any, query: Picture, count: int = 10) -> list[tuple[Any, float]]:
        """Those most like some words or another picture, each with its cosine, the best first."""
        return inputs.search(self._model, pictures, query, count)

    def sample(self, pictures: Any, count: int = 100) -> list[Path]:
        """The random sample of some files or a folder that `count` needs, as `suggest --random`."""
        return counts.sample(self._model, pictures, count)

    def count(self, pictures: Any, checked: counts.Checked = None) -> dict[str, Count]:
        """Each class's `answered` pictures, among a list or a folder.

        `checked` maps the `sample`'s files to their true class names, or is `suggest --random`'s
        file. With it, each class also has an `estimate` of its true count, and a 95% `interval`.
        """
        return counts.count(self._model, pictures, checked)

    def reset(self) -> None:
        """Empty an online method's memory of the pictures that it has seen."""
        self._model.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the classifier, for `load`. What it learned also serves as `prompt`."""
        file = self._model.checkpoint(as_path(path))
        write_atomically(file.path, checkpoint_bytes(file), replaces=is_saved_classifier)

    @torch.inference_mode(False)
    def export(
        self,
        path: str | os.PathLike[str],
        small: bool = False,
        *,
        pool: Any = (),
        max_loss: float = 2,
    ) -> Any:
        """As one ONNX graph if `path` ends in .onnx, else as a linear head in safetensors.

        A `small` one is approximate. It learns from the files that were fitted on and from the
        `pool`, and the result has its `student`, `agreement`, `loss` and `thresholds`.
        """
        if not small:
            return export(self._model, as_path(path))
        from ..export.small import export_small  # Its libraries take seconds to import.

        pictures = [*filter(Path.is_file, self._seen), *inputs.list_or_folder(pool)]
        return export_small(self._caching_model(), pictures, max_loss, as_path(path))[-1]

    def _caching_model(self) -> Model:
        return model_of(self._model.config, replace(self._model.runtime, uses_cache=True))

    def __getstate__(self) -> dict[str, Any]:
        """A trainer holds locks and gradients, so a copy builds its own, with an empty memory."""
        model, config = self._model, self._model.config
        config = config.having_learned(config.learned) if config.learned else config
        return vars(self) | {
            "_model": (config, model.runtime),
            "_fingerprint": model.backbone_digest,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fingerprint = state.pop("_fingerprint")
        vars(self).update(state)
        self._set_model(model_of(*state["_model"]))
        if self._model.backbone_digest != fingerprint:
            raise CliptuneError(
                f"The backbone {self._model.config.backbone} has changed since this classifier "
                "was made. Put it back, or make the classifier again."
            )


def _device(device: str, use_cuda: bool) -> str:
    return "cpu" if device == "auto" and not use_cuda else str(device)
