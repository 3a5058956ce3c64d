"""The pictures that `fit --normal` is measured on. Each set is split once, by a seed.

$DATA holds the magnetic tiles in `tiles`, ELPV in `elpv`, TrashNet in `trashnet`, and the coffee
leaves in `coffee`. The defaults were chosen on the "development" parts, and without the leaves.
"""

import csv
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

from cliptune.data import find_images, read_image
from cliptune.files import data_root

PARTS = ("development", "reported")
# The most good and bad pictures in each part, so that fewer are encoded.
MOST = {"development": (120, 80), "reported": (400, 120)}


class Data(NamedTuple):
    good: list[Path]  # Both in a random order.
    bad: list[Path]  # Where the defect is known, its mask lies beside it as a PNG.


def read_data(name: str, part: str, scratch: Path) -> Data:
    root = data_root()
    if name == "tiles":
        files = sorted(root.glob("tiles/MT_*/Imgs/exp1_*.jpg"))
        kinds = [[one for one in files if ("MT_Free" in one.parts) == good] for good in (1, 0)]
    elif name == "cells":
        rows = [line.split() for line in (root / "elpv/labels.csv").read_text().splitlines()]
        kinds = [[root / "elpv" / row[0] for row in rows if float(row[1]) == bad] for bad in (0, 1)]
    elif name == "leaves":
        with (root / "coffee/dataset.csv").open() as file:
            ids = [(row["id"], row["predominant_stress"] != "0") for row in csv.DictReader(file)]
        kinds = [[root / f"coffee/leaf/{n}.jpg" for n, own in ids if own == bad] for bad in (0, 1)]
    else:
        files = find_images(root / "trashnet/cardboard")
        kinds = [files[::2], files[1::2]]
    halves = (Random(0).sample(own, len(own))[PARTS.index(part) :: 2] for own in kinds)
    good, bad = (own[:most] for own, most in zip(halves, MOST[part], strict=True))
    return Data(good, [_scratched(one, scratch) for one in bad] if name == "pasted" else bad)


def _scratched(file: Path, folder: Path) -> Path:
    """With a thin dark line, about a tenth as long as the picture is wide."""
    image, rng = read_image(file), Random(file.name)
    points = [(rng.uniform(0.1, 0.9) * image.width, rng.uniform(0.1, 0.9) * image.height)]
    across, down = rng.uniform(-15, 15), rng.uniform(-15, 15)
    for _ in range(4):
        x, y = points[-1]
        points.append((x + across + rng.uniform(-8, 8), y + down + rng.uniform(-8, 8)))
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).line(points, 255, 3)
    image.paste((40, 30, 25), mask=mask)
    image.save(path := folder / file.name, quality=95)
    mask.save(path.with_suffix(".png"))
    return path


def draw(data: Data, seed: int, good: int, bad: int = 0, most: int = 120) -> tuple[Data, Data]:
    """Those to learn from, and the others, of which there are at most so many good ones."""
    rng = Random(seed)
    normal, others = (rng.sample(own, len(own)) for own in data)
    return Data(normal[:good], others[:bad]), Data(normal[good:][:most], others[bad:])
