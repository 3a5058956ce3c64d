"""`cliptune fit` as a scikit-learn estimator."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from cliptune.backbone import DEFAULT_BACKBONE
from cliptune.backbone.names import BackboneSource
from cliptune.data.classes import each_label
from cliptune.data.collection import pictures_in
from cliptune.data.names_file import GivenNames
from cliptune.data.pictures import Picture, listed
from cliptune.errors import CliptuneError

from .classifier import Classifier
from .config import AUTO
from .decision import EVEN
from .head_model import DEFAULT
from .summary import FitSummary


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """`X` holds paths or pictures, and `y` their labels, with None for a picture that has none.

    `classes` are needed only for those that `y` may lack. `names` gives the words for labels that
    are not words. `pool` is a folder or a list of further pictures without labels. With
    `multi_label`, each of `y` is a list of labels or a row of 0 and 1, and so is each answer.
    """

    def __init__(
        self,
        classes: Sequence[Any] | None = None,
        *,
        names: GivenNames = None,
        backbone: BackboneSource = DEFAULT_BACKBONE,
        encoder: str | None = DEFAULT,
        pool: str | os.PathLike[str] | Sequence[Picture] | None = None,
        multi_label: bool = False,
        prior: str | Mapping[Any, float] = EVEN,
        recall: Mapping[Any, float] | None = None,
        precision: Mapping[Any, float] | None = None,
        options: Mapping[str, Any] | None = None,
        device: str = "auto",
        random_state: int | None = 1,
    ) -> None:
        self.classes, self.names, self.backbone, self.encoder = classes, names, backbone, encoder
        self.pool, self.multi_label, self.prior = pool, multi_label, prior
        self.recall, self.precision, self.options = recall, precision, options
        self.device, self.random_state = device, random_state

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
            multi_label=own.multi_label,
            options={key: value for key, value in own.options.items() if key != "ENCODER"},
            device=device,
            random_state=own.seed,
            **vars(own.decision),
        )
        return estimator._having(classifier, own.classes.labels)

    def fit(self, X: Any, y: Iterable[Any] | None = None) -> Self:
        return self._fit(X, y, self.classes)

    def _fit(self, X: Any, y: Any, given: Any) -> Self:
        given = getattr(y, "columns", None) if given is None and self.multi_label else given
        pictures, labels = self._examples(X, y, given)
        pool: Any = self.pool
        if pool is not None:
            is_folder = isinstance(pool, str | os.PathLike)
            pictures += pictures_in(Path(pool).expanduser()) if is_folder else _pictures(pool)
            labels += [None] * (len(pictures) - len(labels))
        classes = self._classes_in(labels) if given is None else each_label(given)
        if given is None and -1 in classes and classes != [-1, 1]:
            raise CliptuneError(
                "Is -1 a class, or does it mark a picture without a label? List it in `classes`, "
                "or give None in its place."
            )
        classifier = Classifier(
            list(map(str, classes)),
            self.backbone,
            AUTO,
            names=self.names,
            options={**(self.options or {}), "ENCODER": self.encoder or "none"},
            multi_label=self.multi_label,
            seed=1 if self.random_state is None else self.random_state,
            device=self.device,
        )
        goals: Any = {key: _by_text(getattr(self, key)) for key in ("prior", "recall", "precision")}
        return self._having(classifier.fit(pictures, self._as_text(labels), **goals), classes)

    def partial_fit(self, X: Any, y: Iterable[Any] | None = None, classes: Any = None) -> Self:
        """Adds examples, of new classes too. The earlier pictures are not needed."""
        if not hasattr(self, "classifier_"):
            return self._fit(X, y, self.classes if classes is None else classes)
        pictures, labels = self._examples(X, y, self._labels)
        prior = _by_text(self.prior)
        self.classifier_.add(pictures, self._as_text(labels), names=self.names, prior=prior)
        known = {str(label): label for label in (*self._classes_in(labels), *self._labels)}
        return self._having(self.classifier_, [known[one] for one in self.classifier_.classnames])

    def predict(self, X: Any) -> np.ndarray:
        """Labels [N]; or with `multi_label`, 0 and 1 [N, C]."""
        probabilities = self.predict_proba(X)
        if self.multi_label:
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, C], in the order of `classes_`."""
        check_is_fitted(self)
        rows = [one.probabilities for one in self.classifier_.predict(_pictures(X))]
        return np.reshape(rows, (-1, len(self.classes_)))[:, self._order]

    def score(self, X: Any, y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of the labelled pictures whose answer is just right."""
        check_is_fitted(self)
        pictures, labels = self._examples(X, y, self._labels)
        if not (known := [at for at, label in enumerate(labels) if label is not None]):
            raise CliptuneError("None of the pictures to score has a label.")
        answers, hits = self.predict([pictures[at] for at in known]), []
        for answer, label in zip(answers, (labels[at] for at in known), strict=True):
            if self.multi_label:
                hits.append(set(map(str, self.classes_[answer > 0])) == set(map(str, label)))
            else:
                hits.append(str(answer) == str(label))
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(hits, weights=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        check_is_fitted(self)
        self.classifier_.save(path)

    def export(self, path: str | os.PathLike[str]) -> None:
        check_is_fitted(self)
        self.classifier_.export(path)

    @property
    def summary_(self) -> FitSummary | None:
        return self.classifier_.summary

    def _having(self, classifier: Classifier, labels: Sequence[Any]) -> Self:
        """scikit-learn's scorers want the classes sorted, but for the columns of several labels."""
        self.classifier_, self._labels, classes = classifier, list(labels), np.array(labels)
        self._order = np.arange(len(classes)) if self.multi_label else classes.argsort()
        self.classes_ = classes[self._order]
        return self

    def _examples(self, X: Any, y: Any, columns: Any) -> tuple[list[Picture], list[Any]]:
        """`columns` are the classes that rows of 0 and 1 stand for, unless `y` names its own."""
        pictures, columns = _pictures(X), getattr(y, "columns", columns)
        labels = [None] * len(pictures) if y is None else each_label(_without_pandas(y))
        if len(pictures) != len(labels):
            raise CliptuneError(f"There are {len(pictures)} pictures and {len(labels)} labels.")
        if self.multi_label:
            return pictures, [_as_list(label, columns) for label in labels]
        if any(isinstance(label, list | tuple | set) for label in labels):
            raise CliptuneError("A picture has several labels. Give one, or multi_label=True.")
        # Beside a missing value, pandas and numpy make whole numbers floats.
        return pictures, [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]

    def _classes_in(self, labels: Sequence[Any]) -> list[Any]:
        known = [label for label in labels if label is not None]
        classes = {one for own in known for one in own} if self.multi_label else set(known)
        if len({isinstance(one, str) for one in classes}) > 1:
            raise CliptuneError(
                "The labels mix text and numbers. Give them all as one or the other."
            )
        return sorted(classes)

    def _as_text(self, labels: Sequence[Any]) -> list[Any]:
        def text(label: Any) -> Any:
            return list(map(str, label)) if isinstance(label, list | tuple | set) else str(label)

        return [None if label is None else text(label) for label in labels]


def _as_list(label: Any, columns: Any) -> list[Any] | None:
    """One picture's labels, from a list of names, a row of 0 and 1, or names joined by "|"."""
    if isinstance(label, str):
        return [name.strip() for name in label.split("|") if name.strip()]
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


def _pictures(X: Any) -> list[Picture]:
    """A table of one column, as a pipeline's earlier steps give it, is a list."""
    X = _without_pandas(X)
    is_column = isinstance(X, np.ndarray) and X.dtype.kind in "OUT" and X.shape[1:] == (1,)
    return listed(X[:, 0] if is_column else X)


def _by_text(by_label: Any) -> Any:
    if not isinstance(by_label, Mapping):
        return by_label
    return {str(label): value for label, value in by_label.items()}
