"""Measures how often a heat map's peak is on the object, for docs/results.md.

python scripts/measure_maps.py google/siglip-base-patch16-224 fitted 150

A test picture of Caltech101 fills one quarter of a picture, and three pictures of its clutter fill
the others. The classifier is `fitted` to four labels a class, or goes by the `names`. The maps'
method was chosen on training pictures of the even classes, and on the other half of the clutter.
"""

import sys
from pathlib import Path
from random import Random

from fit_data import read_data
from PIL import Image

from cliptune.classifier.heat_maps import answer_of, heat_map_of
from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.loading import build_model
from cliptune.classifier.project import fit
from cliptune.data import find_images, read_image
from cliptune.files import data_root

WIDTH, HEIGHT, SHOTS = 240, 180, 4  # Of a quarter.


def measure(backbone: str, kind: str, count: str) -> None:
    data, rng, hits = read_data("caltech101"), Random(1), []
    model = build_model(ModelConfig(data.classes, backbone, AUTO), uses_cache=True)
    labelled = [item for own in data.by_class(data.part) for item in own[:SHOTS]]
    model = fit(model, labelled if kind == "fitted" else []).model
    clutter = find_images(data_root() / "caltech-101/101_ObjectCategories/BACKGROUND_Google")[1::2]
    odd = data.by_class(data.test)[1::2]
    for item in [own[turn] for turn in range(6) for own in odd][: int(count)]:
        files, quarter = rng.sample(clutter, 4), rng.randrange(4)
        files[quarter], picture = Path(str(item.picture)), Image.new("RGB", (2 * WIDTH, 2 * HEIGHT))
        for at, file in enumerate(files):
            part = read_image(file).resize((WIDTH, HEIGHT))
            picture.paste(part, (at % 2 * WIDTH, at // 2 * HEIGHT))
        if answer_of(model, picture).answer == item.labels:
            x, y = heat_map_of(model, picture, *item.labels).peak
            hits.append(x // WIDTH + 2 * (y // HEIGHT) == quarter)
    print(f"The peak is in the object's quarter for {sum(hits)} of {len(hits)} right answers.")


if __name__ == "__main__":
    measure(*sys.argv[1:])
