"""A generated cue for any dataset: a class's name, right or wrong, written on each test picture."""

import os
import random
from functools import partial
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from cliptune.data.base import DatasetBase, Datum
from cliptune.errors import CliptuneError, some_of

from .altered import AlteredDatum, altered, replace_split

RIGHT, WRONG = "right name written", "wrong name written"
SHORTEST_SIDE = 224  # A smaller picture is enlarged, or its writing could not be read.
# Of the shorter side. The writing stays inside the centre crop.
LETTER_HEIGHT, LONGEST_LINE, ABOVE_CENTRE = 0.11, 0.9, 0.36


def add_cues(dataset: DatasetBase) -> None:
    """Half of the test pictures get their own class's name, by lot. The two halves are groups."""
    if dataset.num_classes < 2:
        raise CliptuneError("DATASET.CUE needs two or more classes.")
    if others := [name for name in dataset.classnames if not name.isascii()]:
        dataset.note(f"The cue's font may lack some letters of {some_of(others)}.")

    def cued(datum: Datum) -> AlteredDatum:
        lot = random.Random(os.fsencode(f"{dataset.seed} {datum.label} {Path(datum.impath).name}"))
        is_right, others = lot.random() < 0.5, lot.randrange(1, dataset.num_classes)
        named = datum.label if is_right else (datum.label + others) % dataset.num_classes
        text = dataset.classnames[named].replace("_", " ")
        return altered(datum, partial(written_on, text=text), RIGHT if is_right else WRONG)

    replace_split(dataset, "test", list(map(cued, dataset.test)))
    dataset.note("A class's name is written on each test picture.")


def written_on(image: Image.Image, text: str) -> Image.Image:
    factor = max(1, SHORTEST_SIDE / min(image.size))
    image = image.resize((round(factor * image.width), round(factor * image.height)))
    side, draw = min(image.size), ImageDraw.Draw(image)
    size = LETTER_HEIGHT * side
    size *= min(1, LONGEST_LINE * side / max(1, ImageFont.load_default(size).getlength(text)))
    place, font = (
        (image.width / 2, image.height / 2 - ABOVE_CENTRE * side),
        ImageFont.load_default(max(size, 1)),
    )
    left, top, right, bottom = draw.textbbox(place, text, font, "mm")
    draw.rectangle((left - size / 4, top - size / 4, right + size / 4, bottom + size / 4), "white")
    draw.text(place, text, "black", font, "mm")
    return image
