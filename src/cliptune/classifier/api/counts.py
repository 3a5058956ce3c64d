"""`Classifier.sample` and `Classifier.count`."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from cliptune.data import UnreadableImage, find_images
from cliptune.data.labels.cells import cell_of_names
from cliptune.data.pictures import listed
from cliptune.errors import CliptuneError
from cliptune.report.counts import Count
from cliptune.values import Setting

from ..counting import Tally, random_sample
from ..model.base import Model
from .inputs import as_path

logger = logging.getLogger(__name__)

Checked = Mapping[Any, Any] | str | os.PathLike[str] | None


def sample(model: Model, pictures: Any, count: int) -> list[Path]:
    Setting(1, least=1).check("The count", count)
    return random_sample(model.config, _files(pictures), count)


@torch.inference_mode(False)
def count(model: Model, pictures: Any, checked: Checked) -> dict[str, Count]:
    is_folder, names = isinstance(pictures, str | os.PathLike), model.config.task.listed
    given: Any = _files(pictures) if is_folder or checked is not None else listed(pictures)
    rows: Any = as_path(checked) if isinstance(checked, str | os.PathLike) else checked
    if hasattr(rows, "items"):
        labelled = ((file, label) for file, label in rows.items() if label is not None)
        rows = [(as_path(file), cell_of_names(map(str, names(own)))) for file, own in labelled]
    elif not isinstance(rows, Path | None):
        raise CliptuneError("`checked` is a dict from files to their classes, or a CSV file.")
    tally = Tally(model.config, given, rows)
    for outcome in model.predict(given):
        if isinstance(outcome, UnreadableImage):
            logger.warning("%s", outcome)
        else:
            tally.add(given[outcome[0]] if rows else Path(), outcome[1].name)
    return tally.counts()


def _files(pictures: Any) -> list[Path]:
    is_folder = isinstance(pictures, str | os.PathLike)
    given: Any = find_images(as_path(pictures)) if is_folder else listed(pictures)
    if not given or not all(isinstance(one, str | os.PathLike) for one in given):
        raise CliptuneError("Give a folder with pictures, or a list of their files.")
    return list(dict.fromkeys(map(as_path, given)))
