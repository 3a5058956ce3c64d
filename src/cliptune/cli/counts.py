"""The counts that `predict` ends with, and `suggest`'s random sample that corrects them."""

import logging
import shlex
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from cliptune.classifier.counting import random_sample
from cliptune.classifier.model.config import ModelConfig
from cliptune.data.folders.listing import PathList, each_image
from cliptune.data.folders.sifting import not_excluded
from cliptune.data.labels.cells import RANDOM
from cliptune.data.labels.sheet import locked
from cliptune.data.labels.suggestions_file import SuggestionsFile
from cliptune.errors import CliptuneError
from cliptune.report.counts import Count
from cliptune.report.table import table

logger = logging.getLogger(__name__)

MAX_EMPTY_CLASSES_SHOWN = 20


def draw_sample(args: Namespace, config: ModelConfig, output: Path) -> None:
    """It encodes nothing. Without guesses to accept, the checks do not lean towards the answers."""
    if not config.classes.labels:
        raise CliptuneError("A sample is for one classifier. Give --classifier or --classes.")
    folder = args.pictures.expanduser()
    if not (pictures := PathList(not_excluded(each_image(folder), folder, args.exclude))):
        raise CliptuneError(f"There are no pictures in {folder}. Give a folder with some.")
    drawn = random_sample(config, pictures, args.count)
    with locked(output):
        file = SuggestionsFile(output, pictures, {})
        file.save_with((one, RANDOM, None) for one in file.without_a_row(drawn))
    print(f"{args.output} has {file.empty:,} empty rows. Fill in the column `class`; skip none.")
    print(f"Then add {shlex.join(['--checked', str(args.output)])} to `cliptune predict`.")


def show_counts(counts: Mapping[str, Count], is_result: bool) -> None:
    """They are a message where the answers themselves are printed, which programs read."""
    some = {name: one for name, one in counts.items() if one.answered or one.interval}
    shown = some if len(counts) - len(some) > MAX_EMPTY_CLASSES_SHOWN else counts
    rows = [[name, f"{one.answered:,}"] for name, one in shown.items()]
    for row, one in zip(rows, shown.values(), strict=True):
        if one.interval:
            row += [f"{one.estimate:,}", "{:,} to {:,}".format(*one.interval)]
    text = table(("Class", "Answered", "Corrected", "95% interval")[: len(rows[0])], rows)
    (print if is_result else logger.info)(text)
