"""Pictures, labels and queries as Python's callers hold them, for the code of all routes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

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
from cliptune.data.collection import pictures_in
from cliptune.data.labels.cells import RANDOM
from cliptune.data.names import other_labels
from cliptune.data.pictures import FileContent, Item, Picture, is_one_picture, listed, open_picture
from cliptune.errors import CliptuneError, unknown_name
from cliptune.heads.normal import ANOMALOUS
from cliptune.values import Setting

from .. import project
from ..model.base import Model
from ..model.config import ModelConfig
from ..prediction import Prediction
from ..project import Suggestion

Labels = Iterable[Any]  # For each picture a name or an index; None; or a list of names.
Items = list[Item[int]]


def as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise CliptuneError(f"A value of type {type(given).__name__} is not a path. Give a path.")
    return Path(given).expanduser()


def list_or_folder(pictures: Any) -> list[Picture]:
    is_folder = isinstance(pictures, str | os.PathLike)
    return [*pictures_in(as_path(pictures))] if is_folder else listed(pictures)


def files_of(given: Items) -> list[Path]:
    files = (item.picture for item in given if isinstance(item.picture, str | os.PathLike))
    return [as_path(file).absolute() for file in files]


def pictures_or_errors(images: Any) -> list[Any]:
    """Files are left to be read later, in threads."""

    def secured(image: Any) -> Any:
        try:
            [picture] = listed([image])
            if not isinstance(picture, str | os.PathLike | FileContent):
                open_picture(picture)
            return listed(iter([picture]))[0]  # An iterator's are copied.
        except CliptuneError as error:
            return error

    return list(map(secured, [images] if is_one_picture(images) else images))


def in_order(
    given: Sequence[Any], found: Iterator[tuple[int, Prediction] | UnreadableImage], keep: bool
) -> list[Any]:
    """Each one's prediction or, if those are to be kept, its error."""
    answers, errors = dict[int, Prediction](), list[UnreadableImage]()
    for outcome in found:
        if not isinstance(outcome, UnreadableImage):
            answers.update([outcome])
        elif keep:
            errors.append(outcome)
        else:
            raise outcome
    ordered = (answers.get(at) or errors.pop(0) for at in range(len(answers) + len(errors)))
    return [one if isinstance(one, CliptuneError) else next(ordered) for one in given]


def items(
    config: ModelConfig, images: Any, labels: Labels | None, groups: Iterable[Any] | None = None
) -> tuple[Items, Items]:
    """The labelled pictures, and the others."""
    picked = set()
    if isinstance(images, list | tuple):
        picked = {at for at, one in enumerate(images) if getattr(one, "reason", RANDOM) != RANDOM}
        images = [one.picture if isinstance(one, Suggestion) else one for one in images]
    pictures = listed(images)
    given, named = (
        [None] * len(pictures) if one is None else each_label(one) for one in (labels, groups)
    )
    for what, own in (("labels", given), ("groups", named)):
        if not pictures or len(pictures) != len(own):
            raise CliptuneError(f"There are {len(pictures)} pictures and {len(own)} {what}.")
    several = [_as_several(config, label) for label in given]
    kinds = [_kind_in(config, own) for own in several]
    several = [[ANOMALOUS] if kind else own for own, kind in zip(several, kinds, strict=True)]
    indices = iter(label_indices(list(chain.from_iterable(several)), config.classes.labels))
    examples, pool = Items(), Items()
    for at, picture in enumerate(pictures):
        own_labels = tuple(sorted(set(islice(indices, len(several[at])))))
        item = Item(picture, own_labels, "" if named[at] is None else str(named[at]), at in picked)
        (pool if given[at] is None else examples).append(item._replace(kind=kinds[at]))
    return examples, pool


def _kind_in(config: ModelConfig, labels: list[Any]) -> str:
    """With a normal class, any other name is that of a kind of anomaly."""
    names = [plain_text(one) for one in labels if config.normal and isinstance(one, str)]
    return "".join(other_labels(config.classes.labels, names))


def class_labels(classnames: ClassNames, normal: str | None) -> list[str]:
    """The `normal` one may be alone."""
    if normal is None:
        return check_classnames(classnames)
    if normal not in (given := [classnames] if isinstance(classnames, str) else list(classnames)):
        raise unknown_name("class", str(normal), map(str, given))
    return check_classnames([normal, ANOMALOUS])


def readable(examples: Items, pool: Items) -> tuple[Items, Items]:
    """Refuses if one of those that it would chiefly learn from cannot be read."""
    for item in examples or pool:
        open_picture(item.picture)
    return examples, pool


def with_new_classes(config: ModelConfig, labels: Labels, names: GivenNames) -> Classes:
    own, given = config.classes, chain.from_iterable(_as_several(config, one) for one in labels)
    new = other_labels(own.labels, [plain_text(one) for one in given if isinstance(one, str)])
    classnames = check_classnames([*own.labels, *dict.fromkeys(new)])
    stored = dict(zip(own.labels, own.names, strict=True))
    return replace(own, labels=classnames, names=Classes.named(classnames, names, stored).names)


def _as_several(config: ModelConfig, label: Any) -> list[Any]:
    return [] if label is None else config.task.listed(label)


@torch.inference_mode(False)
def suggest(model: Model, pictures: Any, count: int) -> list[Suggestion]:
    Setting(1, least=1, most=project.MAX_SUGGESTIONS).check("The count", count)
    return project.suggest(model, list_or_folder(pictures), count)


@torch.inference_mode(False)
def search(model: Model, pictures: Any, query: Any, count: int) -> list[tuple[Any, float]]:
    Setting(1, least=1).check("The count", count)
    query = project.words_or_file(query) if isinstance(query, str) else listed([query])[0]
    return project.search(model, list_or_folder(pictures), query, count)
