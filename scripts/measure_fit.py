"""Measures `fit` on even and lopsided draws from four datasets, for docs/results.md.

    python scripts/measure_fit.py google/siglip-base-patch16-224 eurosat ucf101 trashnet coffee

It prints a CSV row for each fit. Beside the two benchmarks, $DATA holds TrashNet's class folders in
`trashnet`, and the coffee leaves' `train` and `test` folders in `coffee/symptom`.
"""

import csv
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import ImageOps
from sklearn.metrics import roc_auc_score
from torch import Tensor

from cliptune.classifier.best_model import Fitter
from cliptune.classifier.config import AUTO, ModelConfig, OwnBackbone
from cliptune.classifier.head_model import HeadModel
from cliptune.data import find_images, read_image
from cliptune.data.classes import Classes
from cliptune.data.collection import Collection, Item
from cliptune.engine.run.dataset_source import build_dataset
from cliptune.engine.run.job import Job, build_config
from cliptune.files import data_root
from cliptune.report.metrics import calibration

SEEDS = (1, 2, 3)
REJECTED_SHARE = 0.05
MAX_UNLABELLED, LONGEST_TAIL = 1000, 40
MAX_TESTED = {"eurosat": 2000, "ucf101": 1500}
COFFEE = ("leaf miner", "rust", "phoma", "cercospora")
COLUMNS = (
    *("dataset", "draw", "seed", "pictures", "chosen", "zero_shot", "fit", "ece"),
    *("zero_shot_by_class", "fit_by_class", "low", "high", "covered"),
    *("zero_shot_on_new", "fit_on_new", "zero_shot_confidence", "confidence"),
    *("auroc", "known_rejected", "unknown_rejected"),
)


@dataclass(frozen=True)
class Data:
    classes: Classes
    train: Collection
    test: Collection


def read_data(name: str) -> Data:
    if name == "trashnet":
        labels, items = _class_folders(data_root() / name)
        Random(0).shuffle(items)
        return Data(Classes.named(labels), items[: len(items) // 2], items[len(items) // 2 :])
    if name == "coffee":
        names = ["healthy coffee leaf", *(f"coffee leaf with {one}" for one in COFFEE)]
        folders = (data_root() / "coffee/symptom" / split for split in ("train", "test"))
        return Data(Classes.named(names), *(_class_folders(folder)[1] for folder in folders))
    dataset = build_dataset(build_config(Job("ZeroshotCLIP", name)), training=True)
    train, test = (
        [Item(Path(datum.impath), (datum.label,)) for datum in split]
        for split in (dataset.train_x, dataset.test)
    )
    Random(0).shuffle(test)
    classes = replace(Classes.named(dataset.classnames), template=dataset.template)
    return Data(classes, train, test[: MAX_TESTED[name]])


def _class_folders(root: Path) -> tuple[list[str], list[Item[int]]]:
    files = find_images(root)
    labels = sorted({file.parent.name for file in files})
    return labels, [Item(file, (labels.index(file.parent.name),)) for file in files]


def by_class(items: Collection, classes: int) -> list[list[Item[int]]]:
    return [[item for item in items if item.labels == (label,)] for label in range(classes)]


def labelled_draws(data: Data, seed: int) -> dict[str, Collection]:
    """The seeds draw from one part of the training split, so that fewer pictures are encoded."""
    classes = len(data.classes.labels)
    members, fixed, rng = by_class(data.train, classes), Random(0), Random(seed)
    size = 24 if classes > 20 else 4000 // classes
    pools = [fixed.sample(own, min(len(own), size)) for own in members]
    orders = [
        rng.sample(pool, len(pool)) + [item for item in own if item not in pool]
        for pool, own in zip(pools, members, strict=True)
    ]
    ranks = rng.sample(range(classes), classes)
    counts = {f"{shots} a class": [shots] * classes for shots in (1, 4, 16)}
    counts["long tail"] = [round(LONGEST_TAIL ** (1 - rank / (classes - 1))) for rank in ranks]
    for shots in (4, 16):
        counts[f"{shots} for half"] = [shots * (rank < classes / 2) for rank in ranks]
    return {
        name: [item for order, count in zip(orders, own, strict=True) for item in order[:count]]
        for name, own in counts.items()
    }


def unlabelled_draws(data: Data, seed: int) -> dict[str, Collection]:
    classes, rng = len(data.classes.labels), Random(seed)
    test, ranked = rng.sample(data.test, len(data.test)), rng.sample(range(classes), classes)
    present = ranked[: max(2, classes // 5)]
    common = by_class(test, classes)[ranked[0]]
    others = [item for item in test if item.labels != (ranked[0],)][: 2 * len(common) // 3]
    return {
        "unlabelled": test[:MAX_UNLABELLED],
        "unlabelled, a fifth": [item for item in test if item.labels[0] in present],
        "unlabelled, one 60%": common + others,
    }


def five_times(items: Collection, folder: Path) -> Collection:
    """Each picture twice as it is, saved again, mirrored and cropped."""
    copies = []
    for number, item in enumerate(items):
        image = read_image(str(item.picture))
        cropped = ImageOps.crop(image, min(image.size) // 20)
        for kind, copy in enumerate((image, ImageOps.mirror(image), cropped)):
            copy.save(path := folder / f"{number}-{kind}.jpg", quality=85)
            copies.append(item._replace(picture=path))
    return [*items, *items, *copies]


class Bench:
    def __init__(self, backbone: OwnBackbone, name: str, data: Data) -> None:
        self._data, self._backbone = data, backbone
        self._config = ModelConfig(data.classes, name, AUTO, {"CACHE.ENABLED": True})
        self._model = HeadModel(self._config, backbone)
        self._text = self._model.image_model.logit_scale * self._model.name_features()
        self._test = self._encode(data.test)

    def labelled(self, items: Collection, seed: int) -> dict[str, Any]:
        model, summary = self._fit(items, seed)
        features, labels = self._test
        row = self._scores(model, features, labels)
        row |= {"pictures": len(items), "chosen": summary.chosen}
        if summary.estimate:
            hits = (model.head(features).argmax(1) == labels).float()
            covered = torch.isin(
                labels, torch.tensor([items[at].labels for at in summary.pictures])
            )
            row |= dict(zip(("low", "high"), summary.estimate.interval, strict=True))
            row["covered"] = 100 * float(hits[covered].mean())
        return row

    def unlabelled(self, items: Collection, new: Collection, seed: int) -> dict[str, Any]:
        """On the pictures themselves, and on `new` ones with the classes weighed alike."""
        model, summary = self._fit([Item(item.picture) for item in items], seed)
        (features, labels), (others, truth) = self._encode(items), self._encode(new)
        row = self._scores(model, features, labels)
        weights = (labels.bincount(minlength=len(self._text)) / truth.bincount())[truth]
        for name, logits in (("zero_shot", others @ self._text.T), ("fit", model.head(others))):
            row[f"{name}_on_new"] = (
                100 * float(weights[logits.argmax(1) == truth].sum()) / len(items)
            )
        return row | {"pictures": len(items), "chosen": summary.chosen}

    def strangers(self, items: Collection, seed: int) -> dict[str, Any]:
        """A classifier of the first half of the classes, on pictures of all."""
        own, half = self._data.classes, (len(self._text) + 1) // 2
        classes = replace(own, labels=own.labels[:half], names=own.names[:half])
        model, _ = self._fit(
            [item for item in items if item.labels[0] < half], seed, classes=classes
        )
        (features, labels), familiarity = self._test, model.confidence.familiarity
        rejected = 100.0 * (familiarity(features) < familiarity.threshold(REJECTED_SHARE))
        return {
            "auroc": 100 * roc_auc_score(labels < half, familiarity(features)),
            "known_rejected": float(rejected[labels < half].mean()),
            "unknown_rejected": float(rejected[labels >= half].mean()),
        }

    def _fit(self, items: Collection, seed: int, **changes: Any) -> Any:
        config = replace(self._config, seed=seed, **changes)
        return Fitter(HeadModel(config, self._backbone), items).fit()

    def _encode(self, items: Collection) -> tuple[Tensor, Tensor]:
        _, features = self._model.features_of([item.picture for item in items])
        return features, torch.tensor([item.labels[0] for item in items])

    def _scores(self, model: HeadModel, features: Tensor, labels: Tensor) -> dict[str, Any]:
        row = {}
        for name, logits in (("zero_shot", features @ self._text.T), ("fit", model.head(features))):
            hits, confidences = (logits.argmax(1) == labels).float(), logits.softmax(1).amax(1)
            row[name] = 100 * float(hits.mean())
            row[f"{name}_by_class"] = 100 * float(
                (labels.bincount(hits) / labels.bincount()).nanmean()
            )
            row[f"{name}_confidence".removeprefix("fit_")] = 100 * float(confidences.mean())
        return row | {"ece": calibration(hits.numpy(), confidences.numpy()).expected_error}


def rows(backbone: str, datasets: Sequence[str]) -> Iterator[dict[str, Any]]:
    loaded = OwnBackbone(backbone)
    for name in datasets:
        data = read_data(name)
        bench = Bench(loaded, backbone, data)
        for seed in SEEDS:
            draws, which = labelled_draws(data, seed), {"dataset": name, "seed": seed}
            for draw, items in draws.items():
                strangers = bench.strangers(items, seed) if draw == "4 a class" else {}
                yield which | {"draw": draw} | bench.labelled(items, seed) | strangers
            if name not in MAX_TESTED:
                with TemporaryDirectory() as folder:
                    copies = five_times(draws["4 a class"], Path(folder))
                    yield which | {"draw": "4, each five times"} | bench.labelled(copies, seed)
            for draw, items in unlabelled_draws(data, seed).items():
                yield which | {"draw": draw} | bench.unlabelled(items, draws["16 a class"], seed)


if __name__ == "__main__":
    writer = csv.DictWriter(sys.stdout, COLUMNS)
    writer.writeheader()
    writer.writerows(rows(sys.argv[1], sys.argv[2:]))
