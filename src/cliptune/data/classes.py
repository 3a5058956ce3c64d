"""The classes of a classifier: their labels, their names, and labels as callers hold them."""

import math
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cliptune.errors import CliptuneError, unknown_name

from .base import DatasetBase
from .names import Names, NameTable, label_key, names_for, warn_of_doubtful_names, with_complement
from .tables.names_file import GivenNames, read_names

MAX_CLASSES = 100_000

ClassNames = Iterable[str] | Mapping[int, str]


@dataclass(frozen=True)
class Classes:
    labels: list[str]
    names: list[Names]
    # The rest is that of the dataset that a run was on.
    template: str = DatasetBase.template
    family: str = DatasetBase.family
    imagenet_indices: list[int] | None = None
    source: DatasetBase | None = None  # For a method that reads its shots when it predicts.

    @classmethod
    def named(
        cls, labels: Sequence[str], given: GivenNames = None, stored: NameTable | None = None
    ) -> Self:
        """`given` is a dict from labels to names, or a file of them. It goes before `stored`."""
        source = "the names" if isinstance(given, Mapping) else given
        found = names_for(labels, read_names(given, labels), source, stored)
        found = found if stored else with_complement(found)
        earlier = set((stored or {}).values())  # Those were warned of when they were given.
        warn_of_doubtful_names([names[0] for names in found if names not in earlier])
        return cls(list(labels), [tuple(map(plain_text, names)) for names in found])

    @classmethod
    def for_prompt(
        cls, labels: Sequence[str], given: GivenNames, prompt: Mapping[str, Any]
    ) -> Self:
        """Labels that a prompt was trained on keep their words. `prompt` is its metadata."""
        trained = cls.recorded(prompt) if "classnames" in prompt else cls([], [])
        return cls.named(labels, given, dict(zip(trained.labels, trained.names, strict=True)))

    @classmethod
    def recorded(cls, record: Mapping[str, Any], **others: Any) -> Self:
        """From a checkpoint's metadata, or a run's results. The first release had no names."""
        labels = record.get("labels") or record["classnames"]
        names = record.get("names") or [(label,) for label in labels]
        indices = record.get("imagenet_indices")
        return cls(list(labels), list(map(tuple, names)), imagenet_indices=indices, **others)

    @property
    def first_names(self) -> list[str]:
        return [first for first, *_ in self.names]


def check_classnames(classnames: ClassNames) -> list[str]:
    names: list[Any] = []
    if isinstance(classnames, Mapping):
        names = _in_label_order(classnames)
    elif np.iterable(classnames) and not isinstance(classnames, str):
        names = list(classnames)
    if not all(isinstance(name, str) and name.strip() for name in names):
        wrong = next(name for name in names if not (isinstance(name, str) and name.strip()))
        raise CliptuneError(f"Every class name must be text, and none may be blank: {wrong!r}.")
    if not 2 <= len(names) <= MAX_CLASSES:
        raise CliptuneError(
            f"Give from 2 to {MAX_CLASSES:,} class names, each on its own, "
            f"and not {reprlib.repr(classnames)}."
        )
    return list(map(plain_text, names))


def plain_text(text: str) -> str:
    """A checkpoint cannot hold a subclass of str, such as numpy's or an enum."""
    return str.__str__(text)


def each_label(labels: Iterable[Any]) -> list[Any]:
    """As plain Python values, with None for one that is missing."""
    if isinstance(labels, str | Mapping) or not np.iterable(labels):
        raise CliptuneError("Give the labels as a list, with one for each picture.")
    plain = map(_plain_label, labels)
    return [None if isinstance(label, float) and math.isnan(label) else label for label in plain]


def label_indices(labels: Iterable[str | int], classnames: Sequence[str]) -> list[int]:
    """Labels are names or indices. An integer may also be a name, such as 17 for "017"."""
    given = each_label(labels)
    by_name, by_number = defaultdict(list), defaultdict(list)
    for index, name in enumerate(classnames):
        by_name[name].append(index)
        if (key := label_key(name)).isdecimal():
            by_number[key].append(index)
    numbers = {label for label in given if isinstance(label, int)}
    are_names = _are_names(numbers, by_number, classnames)

    def index_of(label: Any) -> int:
        if isinstance(label, int) and not are_names and 0 <= label < len(classnames):
            return int(label)
        found = None
        if isinstance(label, str) or (isinstance(label, int) and are_names):
            text = label if isinstance(label, str) else str(int(label))
            found = by_name.get(text) or by_number.get(label_key(text))
        if not found:
            raise unknown_name("label", str(label), classnames)
        if len(found) > 1:
            raise CliptuneError(f"Two classes are called {label!r}. Label with indices.")
        return found[0]

    return list(map(index_of, given))


def _plain_label(label: Any) -> Any:
    if hasattr(label, "tolist"):  # numpy's or torch's.
        return label.item() if label.reshape(-1).shape == (1,) else label.tolist()
    return label


def _are_names(
    numbers: set[int], by_number: Mapping[str, list[int]], classnames: Sequence[str]
) -> bool:
    """Whether integer labels are names and not indices. One reading must hold for them all."""
    named = {number: by_number.get(str(int(number)), []) for number in sorted(numbers)}
    could_be_indices = all(0 <= number < len(classnames) for number in numbers)
    if not could_be_indices:
        return any(named.values())
    if not all(len(found) == 1 for found in named.values()):
        return False
    for number, [index] in named.items():
        if index != number:
            raise CliptuneError(
                f"The label {number} could be the class called {classnames[index]!r}, or the index "
                f"of {classnames[number]!r}. Give the names as text: [str(n) for n in labels] if "
                "they are names, [classnames[n] for n in labels] if they are indices."
            )
    return False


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
