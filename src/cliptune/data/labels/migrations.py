"""Reads the label files of earlier releases. Nothing else knows of their formats."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from cliptune.data.folders.locating import checksum_of
from cliptune.data.names import label_key
from cliptune.errors import CliptuneError
from cliptune.files import read_text

from .cells import REJECTED, cell_of_names

CLASSES_FILE = "classes.json"  # `label` kept its classes here, before it had a journal.
UNCHECKED = "unchecked"  # In place of a checksum, until the picture has been classified again.
ROUNDING = 0.01  # Of a probability, by a spreadsheet.


def first_event(folder: Path) -> dict[str, Any]:
    """For a new journal. The labels follow from labels.csv, as edits."""
    if not (file := folder / CLASSES_FILE).exists():
        return {}
    try:
        stored = json.loads(read_text(file))
        if stored["format"] > 1:
            raise CliptuneError(f"{file} was written by a later cliptune. Upgrade to go on.")
        classes = {name: (key, name) for key, name in enumerate(stored["classes"])}
        return {"classes": classes, "typed": stored["typed"], "multi_label": stored["multi_label"]}
    except (ValueError, LookupError, TypeError) as error:
        raise CliptuneError(
            f"{file} is damaged, or was not written by `label`. Move it away; the labels are in "
            "labels.csv."
        ) from error


def guess_by_ranks(cells: Mapping[str, str]) -> str:
    """What `predict` answered, from a row of formats 1 and 2, which had no column `guess`."""
    if not cells.get("probability"):
        return REJECTED
    ranks = takewhile(cells.get, (f"top{rank}" for rank in count(1)))
    shares = {cells[rank]: cells.get(f"{rank}probability", "") for rank in ranks}
    likely = [name for name, share in shares.items() if re.match(r"1($|[.,]0*$)|0[.,][5-9]", share)]
    # With several labels, the probability is that of the whole set.
    has_one_label = len(likely) < 2 and cells["probability"] == cells.get("top1probability")
    return cells.get("top1", "") if has_one_label else cell_of_names(likely)


def checksum_by_age(picture: Path, file: Path) -> str:
    """Format 1 had no checksums. Its row is believed if the picture is older than the file."""
    with suppress(OSError):
        status = picture.stat()
        if max(status.st_mtime_ns, status.st_ctime_ns) <= file.stat().st_mtime_ns:
            return checksum_of(picture, with_size=False) or UNCHECKED
    return UNCHECKED


def is_same_picture(cells: Mapping[str, str], answer: Mapping[str, Any]) -> bool:
    """Whether an unchecked row has the `answer` that its picture gets now."""
    if cells["checksum"] != UNCHECKED:
        return False
    with suppress(ValueError):
        then = float(cells["top1probability"].replace(",", "."))
        if abs(then - answer["top1_probability"]) > ROUNDING:
            return False
    return label_key(cells["top1"]) == label_key(answer["top1"])
