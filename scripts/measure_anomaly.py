"""The figures of docs/inspecting.md: python scripts/measure_anomaly.py tiles cells pasted leaves

`speed` times a picture against the two encoders of an ordinary classifier, and checks the export.
"""

import sys
import tempfile
import time
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from anomaly_data import Data, draw, read_data
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

from cliptune import Classifier
from cliptune.backbone.names import SIGLIP
from cliptune.features.patches import PatchEncoder
from cliptune.files import bytes_digest

GOOD, BAD, DRAWS = 24, 8, 5
NO_CACHE = {"CACHE.ENABLED": False}


def encode_each_once() -> None:
    """The draws share their pictures, and the product keeps no patches of those that it scores."""
    plain, kept = PatchEncoder.patches, dict[str, torch.Tensor]()

    def patches(encoder: PatchEncoder, pixels: torch.Tensor) -> torch.Tensor:
        keys = [bytes_digest(one.contiguous().numpy().tobytes()) for one in pixels]
        for key, one in zip(keys, pixels, strict=True):
            if key not in kept:
                kept[key] = plain(encoder, one[None])
        return torch.cat([kept[key] for key in keys])

    PatchEncoder.patches = patches  # type: ignore[method-assign, assignment]


def fitted(train: Data, **options: Any) -> Classifier:
    labels = ["good"] * len(train.good) + ["bad"] * len(train.bad)
    classifier = Classifier(["good"], method="Auto", normal="good", options=NO_CACHE | options)
    return classifier.fit([*train.good, *train.bad], labels)


def scores_of(classifier: Classifier, files: list[Path]) -> dict[Path, Any]:
    return {file: one.anomaly for file, one in zip(files, classifier.predict(files), strict=True)}


def auroc(scores: dict[Path, Any], test: Data) -> float:
    truth = [0] * len(test.good) + [1] * len(test.bad)
    return 100 * roc_auc_score(truth, [scores[file] for file in (*test.good, *test.bad)])


def is_on_the_defect(classifier: Classifier, file: Path) -> bool:
    """Whether the hottest patch has any of the mask."""
    heat, mask = classifier.explain(file, "anomalous").values, Image.open(file.with_suffix(".png"))
    marked = mask.convert("L").point(lambda value: 255 * (value > 127)).convert("F")
    return bool(np.array(marked.resize(heat.shape[::-1], Image.Resampling.BOX)).flat[heat.argmax()])


def measure(name: str, data: Data) -> None:
    rows = []
    for seed in range(DRAWS):
        train, test = draw(data, seed, GOOD, BAD)
        alone, both = fitted(train._replace(bad=[])), fitted(train)
        scores = scores_of(alone, [*test.good, *data.bad])
        has_learned = bool(both.summary and "defects" in both.summary.chosen)
        learned = scores_of(both, [*test.good, *test.bad]) if has_learned else scores
        peaks = [is_on_the_defect(alone, file) for file in data.bad if name == "tiles"]
        figures = auroc(scores, test._replace(bad=data.bad)), auroc(scores, test)
        rows.append([*figures, auroc(learned, test), has_learned, 100 * np.mean(peaks or np.nan)])
        print(name, seed, np.round(rows[-1], 1), flush=True)
    print("AUROC; without those 8 bad; with them learned; how often they were; peak on the defect:")
    print(name, np.mean(rows, 0).round(1), flush=True)


def false_alarms(data: Data) -> None:
    for seed in range(10):
        train, test = draw(data, seed, 100, most=300)
        classifier: Any = fitted(train)
        share = 100 * np.mean([one.label for one in classifier.predict(test.good)])
        low, high = classifier.summary.thresholds[0].interval
        print(f"{share:.1f}% of false alarms, and it said {low:.1f} to {high:.1f}.", flush=True)


def tiling(data: Data, folder: Path, are_alike: bool) -> None:
    """On trays of 16 leaves, 2,048 pixels wide. A bad one has a spot of 12 pixels.

    Alike trays have the same leaves, shuffled and moved. The others are tested with new leaves.
    """
    trays, rng = [], Random(0)
    for number in range(38):
        leaves = data.good[:16] if are_alike else data.good[:40] if number < 8 else data.good[40:]
        tray = Image.new("RGB", (2048, 1024), "white")
        for at, leaf in enumerate(rng.sample(leaves, 16)):
            x, y = (start + rng.randint(-8, 8) for start in (at % 4 * 512, at // 4 * 256))
            tray.paste(Image.open(leaf).resize((512, 256)), (x, y))
        if number >= 23:
            x, y = 256 + 512 * rng.randrange(4), 128 + 256 * rng.randrange(4)
            ImageDraw.Draw(tray).ellipse((x, y, x + 12, y + 12), (200, 120, 30))
        trays.append(folder / f"{number}-{are_alike}.png")
        tray.save(trays[-1], compress_level=1)
    for tiles in ("1x1", "auto"):
        scores = scores_of(fitted(Data(trays[:8], []), TILES=tiles), trays[8:])
        found = auroc(scores, Data(trays[8:23], trays[23:]))
        print(f"{'Alike' if are_alike else 'Varied'} trays, TILES {tiles}: {found:.0f}", flush=True)


def speed(data: Data, folder: Path) -> None:
    files, ours = data.good[8:24], fitted(Data(data.good[:8], []))
    two = Classifier(["good", "bad"], SIGLIP, "Auto", options=NO_CACHE)._model
    passes = {"--normal": ours.predict, "two encoders": lambda own: list(two.encode(own))}  # type: ignore[attr-defined]
    for name, run in passes.items():
        run(files[:2])
        started = time.perf_counter()
        run(files)
        print(f"{name}: {1000 * (time.perf_counter() - started) / len(files):.0f} ms a picture")
    ours.save(folder / "ours.pt")
    ours.export(folder / "ours.onnx")
    first, second = (scores_of(one, files) for one in (ours, Classifier.load(folder / "ours.onnx")))
    print(f"The export differs by {max(abs(first[one] - second[one]) for one in files):.0e}.")
    print(f"The classifier takes {(folder / 'ours.pt').stat().st_size / 1e6:.1f} MB.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:] == ["speed"]:
            return speed(read_data("cells", "reported", Path(folder)), Path(folder))
        encode_each_once()
        for name in sys.argv[1:]:
            data = read_data(name, "reported", Path(folder))
            if name == "leaves":
                for are_alike in (True, False):
                    tiling(data, Path(folder), are_alike)
            else:
                measure(name, Data(data.good[:84], data.bad[:58]) if name == "pasted" else data)
            if name == "cells":
                false_alarms(data)


if __name__ == "__main__":
    main()
