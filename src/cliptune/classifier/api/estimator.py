"""`cliptune fit` as a scikit-learn estimator."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from cliptune.backbone.names import SIGLIP, BackboneSource, backbone_name
from cliptune.data.classes import Classes, check_classnames, each_label
from cliptune.data.names import split_labels
from cliptune.data.names_file import GivenNames, read_names
from cliptune.data.pictures import Picture, listed
from cliptune.errors import CliptuneError
from cliptune.heads.task import task_for

from ..model.base import Model
from ..model.config import AUTO, ModelConfig
from ..model.goals import EVEN, Goals
from ..model.head_model import DEFAULT
from ..model.loading import build_model
from ..model.summary import FitSummary
from ..prediction import NO_LABEL, UNKNOWN
from ..project import Suggestion
from . import inputs
from .classifier import Classifier


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """`X` holds paths or pictures, and `y` their labels, with None for a picture that has none.

    `classes` are needed only for those that `y` may lack, and inside scikit-learn's wrappers that
    turn labels into numbers. `names` gives the words for labels that are not words. `pool` is a
    folder or a list of further pictures without labels. With `multi_label`, each of `y` is a list
    of labels or a row of 0 and 1, and each answer is such a row. A picture that `reject` turns away
    is answered "unknown"; -1 if the labels are numbers; or a row of 0.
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
        self.options, self.device, self.random_state = options, device, random_state

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """From `save`'s file or `fit`'s folder. Its labels are then text."""
        classifier = Classifier.load(path, device=device)
        own = classifier._model.config
        estimator = cls(
            own.classes.labels,
            names=dict(zip(own.classes.labels, own.classes.names, strict=True)),
            backbone=own.backbone,
            encoder=own.options.get("ENCODER", DEFAULT),
            multi_label=not own.task.is_exclusive,
            options={key: value for key, value in own.options.items() if key != "ENCODER"},
            device=device,
            random_state=own.seed,
            **vars(own.goals),
        )
        return estimator._having(classifier, own.classes.labels)

    def fit(self, X: Any, y: Iterable[Any] | None = None, groups: Any = None) -> Self:
        """Pictures of one of the `groups`, such as a patient, are held out together."""
        return self._fit(X, y, self.classes, groups)

    def _fit(self, X: Any, y: Any, given: Any, groups: Any) -> Self:
        given = getattr(y, "columns", None) if given is None and not self._is_exclusive else given
        pictures, labels = self._examples(X, y, given)
        pool = [] if self.pool is None else inputs.list_or_folder(_flat(self.pool))
        groups = groups if groups is None else [*each_label(_flat(groups)), *[None] * len(pool)]
        classes, texts = self._classes_and_texts(labels, given)
        classifier = Classifier.__new__(Classifier)
        classifier._set_model(self._unfitted(texts))
        labels = _as_text(labels, dict(zip(classes, texts, strict=True))) + [None] * len(pool)
        goals = {key: one for key, one in vars(self._goals).items() if key != "reject"}
        classifier.fit([*pictures, *pool], labels, groups=groups, **goals)
        return self._having(classifier, classes, _has_rows(y))

    def partial_fit(
        self, X: Any, y: Iterable[Any] | None = None, classes: Any = None, groups: Any = None
    ) -> Self:
        """Adds examples, of new classes too. The earlier pictures are not needed."""
        if not hasattr(self, "classifier_"):
            return self._fit(X, y, self.classes if classes is None else classes, groups)
        pictures, labels = self._examples(X, y, self._labels)
        texts = dict(zip(self._labels, self.classifier_.classnames, strict=True))
        groups, prior = groups if groups is None else _flat(groups), self._goals.prior
        self._decided.add(
            pictures, _as_text(labels, texts), names=self.names, prior=prior, groups=groups
        )
        known = {str(one): one for one in _classes_in(labels)} | {b: a for a, b in texts.items()}
        classes = [known[one] for one in self.classifier_.classnames]
        return self._having(self.classifier_, classes, self.classes_.ndim == 2)

    def remove(self, label: Any) -> Self:
        """Fit again without this class, from the features that it has kept."""
        texts = dict(zip(self._labels, self._decided.classnames, strict=True))
        self.classifier_.remove(text := texts.get(label, str(label)))
        labels = [one for one in texts if texts[one] in self.classifier_.classnames]
        self.set_params(**vars(self._goals.without(text)))
        self.classes = self.classes if self.classes is None else labels
        return self._having(self.classifier_, labels, self.classes_.ndim == 2)

    def predict(self, X: Any) -> np.ndarray:
        """Labels [N]; or 0 and 1 [N, C], where a picture may have several."""
        found = self._decided.predict(_pictures(X))
        if not self._is_exclusive:
            rows = [np.isin(self._order, one.answer) for one in found]
            return np.reshape(rows, (-1, len(self._order))).astype(int)
        is_text = isinstance(self._labels[0], str)
        labels = [*self._labels, *[UNKNOWN if is_text else NO_LABEL] * bool(self.reject)]
        return np.array(labels)[[one.label for one in found]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, C], in the order of `classes_`."""
        rows = [one.probabilities for one in self._decided.predict(_pictures(X))]
        return np.reshape(rows, (-1, len(self._order)))[:, self._order]

    def score(self, X: Any, y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of the labelled pictures whose answer is just right."""
        check_is_fitted(self)
        pictures, labels = self._examples(X, y, self._labels)
        if not (known := [at for at, label in enumerate(labels) if label is not None]):
            raise CliptuneError("None of the pictures to score has a label.")
        hits = [
            one.label != NO_LABEL
            and {str(self._labels[label]) for label in one.answer}
            == set(map(str, _each(labels[at])))
            for at, one in zip(
                known, self._decided.predict([pictures[at] for at in known]), strict=True
            )
        ]
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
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
    def _is_exclusive(self) -> bool:
        return task_for(self.multi_label).is_exclusive

    @property
    def _goals(self) -> Goals:
        def by_text(given: Any) -> Any:
            is_table = isinstance(given, Mapping)
            return {str(key): one for key, one in given.items()} if is_table else given

        prior, recall, precision = map(by_text, (self.prior, self.recall, self.precision))
        return Goals(prior, recall or {}, precision or {}, self.reject)

    @property
    def _decided(self) -> Classifier:
        """The fitted one, with any prior, threshold or rejection that was set since."""
        check_is_fitted(self)
        if self._goals != self._applied:
            self.classifier_.decide(**vars(self._goals))
            self._applied = self._goals
        return self.classifier_

    @property
    def _model(self) -> Model:
        if hasattr(self, "classifier_"):
            return self._decided._model
        return self._unfitted([] if self.classes is None else list(map(str, self.classes)))

    def _unfitted(self, labels: Sequence[str]) -> Model:
        seed = 1 if self.random_state is None else self.random_state
        seed = (
            seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31)
        )
        options = {**(self.options or {}), "ENCODER": self.encoder or "none"}
        classes = Classes.named(check_classnames(labels), self.names) if labels else Classes([], [])
        config = ModelConfig(classes, backbone_name(self.backbone), AUTO, options, int(seed))
        config = replace(config, task=task_for(self.multi_label), goals=self._goals)
        return build_model(config, self.device, self.backbone)

    def _having(self, classifier: Classifier, labels: Sequence[Any], as_rows: bool = False) -> Self:
        """scikit-learn's scorers want the classes sorted; or, for columns, a 0 and a 1 for each."""
        self.classifier_, self._labels, classes = classifier, list(labels), np.array(labels)
        self._order = classes.argsort() if self._is_exclusive else np.arange(len(classes))
        as_rows = as_rows and not self._is_exclusive
        self.classes_ = np.tile([0, 1], (len(labels), 1)) if as_rows else classes[self._order]
        self._applied = self._goals
        return self

    def _examples(self, X: Any, y: Any, columns: Any) -> tuple[list[Picture], list[Any]]:
        """`columns` are the classes that rows of 0 and 1 stand for, unless `y` names its own."""
        pictures, columns = _pictures(X), getattr(y, "columns", columns)
        labels = [None] * len(pictures) if y is None else each_label(_without_pandas(y))
        if len(pictures) != len(labels):
            raise CliptuneError(f"There are {len(pictures)} pictures and {len(labels)} labels.")
        if not self._is_exclusive:
            return pictures, [_as_list(label, columns) for label in labels]
        if any(isinstance(label, list | tuple | set) for label in labels):
            raise CliptuneError("A picture has several labels. Give one, or multi_label=True.")
        # Beside a missing value, pandas and numpy make whole numbers floats.
        return pictures, [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]

    def _classes_and_texts(self, labels: Sequence[Any], given: Any) -> tuple[list[Any], list[str]]:
        """As `y` has them, and as the classifier knows them."""
        found = _classes_in(labels)
        if given is None and -1 in found and (found != [-1, 1] or self.reject):
            raise CliptuneError(
                "Is -1 a class, or does it mark a picture without a label? List it in `classes`, "
                "or give None in its place."
            )
        classes = found if given is None else each_label(given)
        if found and all(type(one) is int for one in found):
            # VotingClassifier and others put each label's place among the sorted ones in its stead.
            words = sorted(read_names(self.names) if given is None else classes)
            is_encoded = set(found) <= set(range(len(words)))
            if is_encoded and not set(map(str, found)) <= set(map(str, words)):
                return list(range(len(words))), list(map(str, words))
            if not words and found == list(range(len(found))):
                warnings.warn(
                    'The model reads these labels as the words "0", "1" and so on. If they '
                    "stand for other classes, as inside scikit-learn's wrappers, give those as "
                    "`classes`.",
                    stacklevel=4,
                )
        return classes, list(map(str, classes))


def _has_rows(y: Any) -> bool:
    first: Any = next(iter(_without_pandas(y)), None) if isinstance(y, Sized) else None
    return np.ndim(first) == 1 and len(first) > 0 and not isinstance(first[0], str)


def _each(label: Any) -> list[Any]:
    return label if isinstance(label, list) else [label] * (label is not None)


def _classes_in(labels: Sequence[Any]) -> list[Any]:
    classes = {one for label in labels for one in _each(label)}
    if len({isinstance(one, str) for one in classes}) > 1:
        raise CliptuneError("The labels mix text and numbers. Give them all as one or the other.")
    return sorted(classes)


def _as_text(labels: Sequence[Any], texts: Mapping[Any, str]) -> list[Any]:
    def text(label: Any) -> Any:
        return list(map(text, label)) if isinstance(label, list) else texts.get(label, str(label))

    return [None if label is None else text(label) for label in labels]


def _as_list(label: Any, columns: Any) -> list[Any] | None:
    """One picture's labels, from a list of names, a row of 0 and 1, or names joined by "|"."""
    if isinstance(label, str):
        return split_labels(label)
    cells = each_label(label) if np.iterable(label) else [label]
    if cells and all(cell is None for cell in cells):
        return None
    if all(isinstance(cell, str) for cell in cells):
        return cells
    if columns is None or len(cells) != len(columns) or not set(cells) <= {0, 1}:
        raise CliptuneError(
            f"The labels {label} are neither names nor a 0 or 1 for each of `classes`. Give "
            "`classes`, which name the columns."
        )
    return [one for one, has in zip(each_label(columns), cells, strict=True) if has]


def _without_pandas(table: Any) -> Any:
    """A data frame would give its columns' names, and a missing value would be pandas' own."""
    if not hasattr(table, "isna"):
        return table
    return np.where(table.isna(), None, table.to_numpy(object))


def _flat(X: Any) -> Any:
    """A table of one column, as a pipeline's earlier steps give it, is a list."""
    X = _without_pandas(X)
    is_column = isinstance(X, np.ndarray) and X.dtype.kind in "OUT" and X.shape[1:] == (1,)
    return X[:, 0] if is_column else X


def _pictures(X: Any) -> list[Any]:
    X = _flat(X)
    return list(X) if isinstance(X, list | tuple) else listed(X)
