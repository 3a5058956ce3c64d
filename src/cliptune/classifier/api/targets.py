"""scikit-learn's `y` as a classifier's labels, and its predictions as scikit-learn's answers."""

import warnings
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cliptune.data.classes import each_label
from cliptune.data.names import label_key, split_labels
from cliptune.errors import CliptuneError
from cliptune.heads.normal import ANOMALOUS

from ..prediction import NO_LABEL, UNKNOWN, Prediction

Labels = list[list[Any] | None]  # Each picture's classes, as `y` has them.


@dataclass(frozen=True)
class Column:
    """One label a picture. `texts` has what the classifier calls each class, in its order."""

    texts: Mapping[Any, str]

    @classmethod
    def of(cls, y: Any, count: int, given: Any, named: Sequence[str]) -> Self:
        """`given` are the estimator's classes, if any, and `named` the labels that have names."""
        found = classes_in(cls({}).read(y, count))
        if given is None and -1 in found and found != [-1, 1]:
            raise CliptuneError(
                "Is -1 a class, or does it mark a picture without a label? List it in `classes`, "
                "or give None in its place."
            )
        classes = found if given is None else each_label(given)
        words = list(named if given is None else classes)
        if found and all(type(one) is int for one in found):
            # VotingClassifier and others put each label's place among the sorted ones in its stead.
            is_numbered = set(found) <= set(range(len(words)))
            if is_numbered and not set(map(str, found)) <= set(map(str, words)):
                if words != sorted(words) or len(found) < len(words):
                    raise CliptuneError(
                        "The labels are numbers, which may count your classes, or those that occur "
                        "in sorted order, as scikit-learn's wrappers do. Give as `classes` just "
                        "those that occur, sorted."
                    )
                return cls(dict(enumerate(map(str, words))))
            if not words and found == list(range(len(found))):
                warnings.warn(
                    'The model reads these labels as the words "0", "1" and so on. If they stand '
                    "for others, as inside scikit-learn's wrappers, give those as `classes`.",
                    stacklevel=4,
                )
        return cls({one: str(one) for one in classes})

    def read(self, y: Any, count: int) -> Labels:
        labels = [None] * count if y is None else each_label(without_pandas(y))
        if len(labels) != count:
            raise CliptuneError(f"There are {count} pictures and {len(labels)} labels.")
        return [None if label is None else self._classes_of(label, y) for label in labels]

    def _classes_of(self, label: Any, y: Any) -> list[Any] | None:
        if isinstance(label, list | tuple | set):
            raise CliptuneError("A picture has several labels. Give one, or multi_label=True.")
        # Beside a missing value, pandas and numpy make whole numbers floats.
        return [int(label) if isinstance(label, float) and label.is_integer() else label]

    def as_text(self, labels: Labels) -> list[Any]:
        return [own and self.texts.get(own[0], str(own[0])) for own in labels]

    def answer_for(self, label: Any) -> Any:
        """The one that is right for a picture with this label."""
        return label

    def following(self, classnames: Sequence[str], new: Labels) -> Self:
        """Once the classifier has gained or lost classes."""
        known = {str(one): one for one in classes_in(new)} | {b: a for a, b in self.texts.items()}
        return replace(self, texts={known[text]: text for text in classnames})

    @property
    def order(self) -> np.ndarray:
        """scikit-learn's scorers want the classes sorted."""
        return np.argsort(list(self.texts))

    @property
    def classes(self) -> np.ndarray:
        return np.array(list(self.texts))[self.order]

    def answers(self, predictions: Sequence[Prediction]) -> np.ndarray:
        labels, found = list(self.texts), [one.label for one in predictions]
        if NO_LABEL in found and NO_LABEL in labels:
            raise CliptuneError("A class is -1, as a rejected picture is. Rename it.")
        if NO_LABEL in found:
            labels.append(UNKNOWN if isinstance(labels[0], str) else NO_LABEL)
        return np.array(labels)[found]


@dataclass(frozen=True)
class Columns(Column):
    """Several labels a picture: lists of names, rows of 0 and 1, or names joined by "|"."""

    has_rows: bool = False

    @classmethod
    def of(cls, y: Any, count: int, given: Any, named: Sequence[str]) -> Self:
        given = getattr(y, "columns", None) if given is None else given
        classes = classes_in(cls({}).read(y, count)) if given is None else each_label(given)
        first: Any = next(iter(without_pandas(y)), None) if isinstance(y, Sized) else None
        has_rows = np.ndim(first) == 1 and len(first) > 0 and not isinstance(first[0], str)
        return cls({one: str(one) for one in classes}, has_rows)

    def _classes_of(self, label: Any, y: Any) -> list[Any] | None:
        if isinstance(label, str):
            return split_labels(label)
        cells = each_label(label) if np.iterable(label) else [label]
        if cells and all(cell is None for cell in cells):
            return None
        if all(isinstance(cell, str) for cell in cells):
            return cells
        columns = each_label(getattr(y, "columns", list(self.texts)))
        if len(cells) != len(columns) or not set(cells) <= {0, 1}:
            raise CliptuneError(
                f"The labels {label} are neither names nor a 0 or 1 for each of `classes`. Give "
                "`classes`, which name the columns."
            )
        return [one for one, has in zip(columns, cells, strict=True) if has]

    def as_text(self, labels: Labels) -> list[Any]:
        return [own and list(map(str, own)) for own in labels]

    @property
    def order(self) -> np.ndarray:
        return np.arange(len(self.texts))

    @property
    def classes(self) -> np.ndarray:
        """For rows, its scorers want a 0 and a 1 for each column."""
        return np.tile([0, 1], (len(self.texts), 1)) if self.has_rows else super().classes

    def answers(self, predictions: Sequence[Prediction]) -> np.ndarray:
        rows = [np.isin(self.order, one.answer) for one in predictions]
        return np.reshape(rows, (-1, len(self.texts))).astype(int)


@dataclass(frozen=True)
class NormalOrNot(Column):
    """The normal class, and one for all others. That is their own label, if they have just one."""

    @classmethod
    def against(cls, normal: Any, y: Any, count: int) -> Self:
        found = classes_in([[normal], *cls({}).read(y, count)])
        others = [one for one in found if label_key(str(one)) != label_key(str(normal))]
        if isinstance(normal, str):
            return cls({normal: normal, others[0] if len(others) == 1 else ANOMALOUS: ANOMALOUS})
        if len(others := others or [int(not normal)]) > 1:
            raise CliptuneError("With `normal`, give two numbers at most, or the kinds by name.")
        return cls({normal: str(normal), others[0]: ANOMALOUS})

    def answer_for(self, label: Any) -> Any:
        normal, other = self.texts
        return normal if label_key(str(label)) == label_key(str(normal)) else other


def classes_in(labels: Labels) -> list[Any]:
    classes = {one for own in labels for one in own or ()}
    if len({isinstance(one, str) for one in classes}) > 1:
        raise CliptuneError("The labels mix text and numbers. Give them all as one or the other.")
    return sorted(classes)


def without_pandas(table: Any) -> Any:
    """A data frame would give its columns' names, and a missing value would be pandas' own."""
    if not hasattr(table, "isna"):
        return table
    return np.where(table.isna(), None, table.to_numpy(object))
