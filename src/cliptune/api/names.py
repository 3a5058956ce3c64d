"""Class names and labels as callers hold them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from cliptune.errors import CliptuneError, unknown_name

MOST_CLASSES = 100_000

ClassNames = Iterable[str] | Mapping[int, str]


def check_classnames(classnames: ClassNames) -> list[str]:
    names: list[Any] = []
    if isinstance(classnames, Mapping):
        names = _in_label_order(classnames)
    elif np.iterable(classnames) and not isinstance(classnames, str):
        names = list(classnames)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise CliptuneError("Every class name must be text, and none may be blank.")
    if not 2 <= len(names) <= MOST_CLASSES:
        raise CliptuneError(f"Give from 2 to {MOST_CLASSES:,} class names, each on its own.")
    names = [plain_text(name) for name in names]
    return names


def plain_text(text: str) -> str:
    """A checkpoint cannot hold a subclass of str, such as numpy's or an enum."""
    return str.__str__(text)


def label_indices(labels: Iterable[str | int], classnames: Sequence[str]) -> list[int]:
    if isinstance(labels, str | Mapping) or not np.iterable(labels):
        raise CliptuneError("Give the labels as a list, with one for each picture.")
    return [_index_of(label, classnames) for label in labels]


def _index_of(label: Any, classnames: Sequence[str]) -> int:
    if isinstance(label, Tensor | np.ndarray | np.generic):
        label = label.item() if label.reshape(-1).shape == (1,) else label.tolist()
    if isinstance(label, int) and 0 <= label < len(classnames):
        return int(label)
    if classnames.count(label) > 1:
        raise CliptuneError(f"Two classes are called {label!r}. Label with indices.")
    if label not in classnames:
        raise unknown_name("label", str(label), classnames)
    return classnames.index(label)


def _in_label_order(classes: Mapping[Any, Any]) -> list[Any]:
    """Of a dict such as transformers' `id2label` or torchvision's `class_to_idx`."""
    labels = [str(label) for label in range(len(classes))]  # JSON turns keys into text.
    for pairs in (classes.items(), zip(classes.values(), classes, strict=True)):
        names = {str(label): name for label, name in pairs}
        if names.keys() == set(labels):
            return [names[label] for label in labels]
    raise CliptuneError(
        "The class names could be this dict's keys or its values. Give list(d) or list(d.values())."
    )
