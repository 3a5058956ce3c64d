"""`cliptune fit` as a scikit-learn estimator."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from cliptune.backbone.names import SIGLIP, BackboneSource, backbone_name
from cliptune.data.classes import Classes, check_classnames, each_label
from cliptune.data.pictures import Picture, listed
from cliptune.data.tables.names_file import GivenNames, read_names
from cliptune.errors import CliptuneError
from cliptune.heads.task import task_for

from ..model.base import Model
from ..model.config import AUTO, ModelConfig
from ..model.goals import EVEN, Goals
from ..model.head_model import DEFAULT
from ..model.loading import build_model
from ..model.summary import FitSummary
from ..prediction import NO_LABEL
from ..project import Suggestion
from . import inputs
from .classifier import Classifier
from .targets import Column, Columns, NormalOrNot, without_pandas


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """`X` holds paths or pictures, and `y` their labels, with None for a picture that has none.

    `classes` are needed only for those that `y` may lack, and inside scikit-learn's wrappers that
    turn labels into numbers. `names` gives the words for labels that are not words. `pool` is a
    folder or a list of further pictures without labels. With `multi_label`, each of `y` is a list
    of labels or a row of 0 and 1, and each answer is such a row. A picture that `reject` turns away
    is answered "unknown"; -1 if the labels are numbers; or a row of 0. With `normal`, one of the
    labels, all else gets the other label if there is just one, or else "anomalous". Without `y`,
    all are normal.
    """

    _applied: Goals  # Those that `classifier_` was last given.

    def __init__(
        self,
        classes: Sequence[Any] | None = None,
        *,
        names: GivenNames = None,
        backbone: BackboneSource = SIGLIP,
        encoder: str | None = DEFAULT,
        pool: str | os.PathLike[str] | Sequence[Picture] | None = None,
        multi_label: bool = False,
        normal: Any = None,
        false_alarms: float | None = None,
        prior: str | Mapping[Any, float] = EVEN,
        recall: Mapping[Any, float] | None = None,
        precision: Mapping[Any, float] | None = None,
        reject: float = 0.0,
        options: Mapping[str, Any] | None = None,
        device: str = "auto",
        random_state: Any = 1,
    ) -> None:
        self.classes, self.names, self.backbone, self.encoder = classes, names, backbone, encoder
        self.pool, self.multi_label, self.prior = pool, multi_label, prior
        self.recall, self.precision, self.reject = recall, precision, reject
        self.normal, self.false_alarms = normal, false_alarms
        self.options, self.device, self.random_state = options, device, random_state

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """From `save`'s file or `fit`'s folder. Its labels are then text."""
        classifier = Classifier.load(path, device=device)
        own, labels = classifier._model.config, classifier.classnames
        estimator = cls(
            labels,
            names=dict(zip(labels, own.classes.names, strict=True)),
            backbone=own.backbone,
            encoder=own.options.get("ENCODER", DEFAULT),
            options={key: value for key, value in own.options.items() if key != "ENCODER"},
            device=device,
            random_state=own.seed,
            **vars(own.goals),
            **own.flags,
        )
        return estimator._having(classifier, estimator._kind({one: one for one in labels}))

    def fit(self, X: Any, y: Iterable[Any] | None = None, groups: Any = None) -> Self:
        """Pictures of one of the `groups`, such as a patient, are held out together."""
        return self._fit(X, y, self.classes, groups)

    def _fit(self, X: Any, y: Any, given: Any, groups: Any) -> Self:
        pictures, y = _pictures(X), list(y) if isinstance(y, Iterator) else y
        if self.normal is None:
            targets = self._kind.of(y, len(pictures), given, list(read_names(self.names)))
        else:
            y = [self.normal] * len(pictures) if y is None else y
            targets = NormalOrNot.against(self.normal, y, len(pictures))
        pool = [] if self.pool is None else inputs.list_or_folder(_flat(self.pool))
        labels = targets.as_text(targets.read(y, len(pictures))) + [None] * len(pool)
        groups = groups if groups is None else [*each_label(_flat(groups)), *[None] * len(pool)]
        classifier = Classifier.__new__(Classifier)
        classifier._start(self._unfitted(check_classnames(targets.texts.values())))
        goals = {key: one for key, one in vars(self._goals).items() if key != "reject"}
        classifier.fit([*pictures, *pool], labels, groups=groups, **goals)
        return self._having(classifier, targets)

    def partial_fit(
        self, X: Any, y: Iterable[Any] | None = None, classes: Any = None, groups: Any = None
    ) -> Self:
        """Adds examples, of new classes too. The earlier pictures are not needed."""
        if not hasattr(self, "classifier_"):
            return self._fit(X, y, self.classes if classes is None else classes, groups)
        classifier, targets, pictures = self.classifier_, self._targets, _pictures(X)
        labels = targets.read(y, len(pictures))
        more = {"names": self.names, "prior": self._goals.prior, "groups": _flat(groups)}
        classifier.add(pictures, targets.as_text(labels), **more)
        self._applied = classifier._model.config.goals
        return self._having(self._decided, targets.following(classifier.classnames, labels))

    def remove(self, label: Any) -> Self:
        """Fit again without this class, from the features that it has kept."""
        classifier, text = self._decided, self._targets.texts.get(label, str(label))
        targets = self._targets.following(classifier.remove(text).classnames, [])
        self.set_params(**vars(self._goals.without(text)))
        self.classes = self.classes if self.classes is None else list(targets.texts)
        return self._having(classifier, targets)

    def predict(self, X: Any) -> np.ndarray:
        """Labels [N]; or 0 and 1 [N, C], where a picture may have several."""
        found = self._decided.predict(_pictures(X))
        return self._targets.answers(found)

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, C], in the order of `classes_`."""
        rows = [one.probabilities for one in self._decided.predict(_pictures(X))]
        return np.reshape(rows, (-1, len(self._targets.texts)))[:, self._targets.order]

    def score(self, X: Any, y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of the labelled pictures whose answer is just right."""
        classifier, pictures = self._decided, _pictures(X)
        truth = enumerate(self._targets.read(y, len(pictures)))
        right = self._targets.answer_for
        if not (
            known := {at: {str(right(one)) for one in own} for at, own in truth if own is not None}
        ):
            raise CliptuneError("None of the pictures to score has a label.")
        found = classifier.predict([pictures[at] for at in known])
        classes = list(map(str, self._targets.texts))
        hits = [
            one.label != NO_LABEL and {classes[label] for label in one.answer} == own
            for one, own in zip(found, known.values(), strict=True)
        ]
        weights = None if sample_weight is None else np.asarray(sample_weight)[list(known)]
        return float(np.average(hits, weights=weights))

    def suggest(self, pictures: Any, count: int = 24) -> list[Suggestion]:
        """Those of a list or a folder that are most worth labelling next. It needs no fit."""
        return inputs.suggest(self._model, _flat(pictures), count)

    def search(self, pictures: Any, query: Picture, count: int = 10) -> list[tuple[Any, float]]:
        """Those most like some words or another picture, with their cosines. It needs no fit."""
        return inputs.search(self._model, _flat(pictures), query, count)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._decided.save(path)

    def export(self, path: str | os.PathLike[str], small: bool = False, **settings: Any) -> Any:
        """As `Classifier.export`."""
        return self._decided.export(path, small, **settings)

    @property
    def summary_(self) -> FitSummary | None:
        return self.classifier_.summary and self._decided.summary

    @property
    def _kind(self) -> type[Column]:
        return Columns if self.multi_label else Column if self.normal is None else NormalOrNot

    @property
    def _goals(self) -> Goals:
        def by_text(given: Any) -> Any:
            is_table = isinstance(given, Mapping)
            return {str(key): one for key, one in given.items()} if is_table else given

        prior, recall, precision = map(by_text, (self.prior, self.recall, self.precision))
        goals = Goals(prior, recall or {}, precision or {}, self.reject)
        return goals.with_false_alarms(self.false_alarms, self._normal)

    @property
    def _normal(self) -> str | None:
        return None if self.normal is None else str(self.normal)

    @property
    def _decided(self) -> Classifier:
        """The fitted one, with any prior, threshold or rejection that was set since."""
        check_is_fitted(self)
        if repr(self._goals) != repr(self._applied):  # An export's `reject` is NaN.
            self.classifier_.decide(**vars(self._goals))
            self._applied = self._goals
        return self.classifier_

    @property
    def _model(self) -> Model:
        if hasattr(self, "classifier_"):
            return self._decided._model
        return self._unfitted(
            [] if self.classes is None else check_classnames(map(str, self.classes))
        )

    def _unfitted(self, labels: Sequence[str]) -> Model:
        seed = 1 if self.random_state is None else self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        options = {**(self.options or {}), "ENCODER": self.encoder or "none"}
        classes = (
            Classes.named(labels, self.names) if labels and not self._normal else Classes([], [])
        )
        config = ModelConfig(classes, backbone_name(self.backbone), AUTO, options, int(seed))
        config = replace(config, task=task_for(self.multi_label), goals=self._goals)
        config = config.against(self._normal, has_own_backbone := self.backbone != SIGLIP)
        return build_model(config, self.device, self.backbone if has_own_backbone else None)

    def _having(self, classifier: Classifier, targets: Column) -> Self:
        self.classifier_, self._targets, self._applied = classifier, targets, self._goals
        self.classes_ = targets.classes
        return self


def _flat(X: Any) -> Any:
    """A table of one column, as a pipeline's earlier steps give it, is a list."""
    X = without_pandas(X)
    is_column = isinstance(X, np.ndarray) and X.dtype.kind in "OUT" and X.shape[1:] == (1,)
    return X[:, 0] if is_column else X


def _pictures(X: Any) -> list[Any]:
    X = _flat(X)
    return list(X) if isinstance(X, list | tuple) else listed(X)
